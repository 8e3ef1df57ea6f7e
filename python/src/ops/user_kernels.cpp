// Users' own GPU kernels, in the `fast` submodule.

#include <nanobind/stl/array.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/variant.h>

#include <stdexcept>

#include "bind.h"
#include "brazen/cuda.h"

namespace brazen::python {
namespace {

using Text = const std::string&;
using Names = const std::vector<std::string>&;
using Threads = std::array<int64_t, 3>;
using Operands = const std::vector<nb::handle>&;

[[noreturn]] void refuse(Text function, Text kernel, Text reason) {
  throw std::runtime_error("[" + function + "] Cannot run the kernel '" + kernel + "': " + reason +
                           ".");
}

void require_gpu(Text function, Text kernel) {
  if (!is_available(DeviceType::gpu)) refuse(function, kernel, backends().at("cuda"));
}

Arrays arrays_of(Operands operands) {
  Arrays arrays;
  for (const nb::handle operand : operands) arrays.push_back(to_array(operand));
  return arrays;
}

std::vector<cuda::KernelScalar> scalars_of(Operands operands) {
  std::vector<cuda::KernelScalar> scalars;
  for (const nb::handle operand : operands) {
    cuda::KernelScalar& scalar = scalars.emplace_back();
    // An integer that is too large must not pass as a float, whose bits the kernel would misread.
    if (!nb::try_cast(operand, scalar) ||
        (nb::isinstance<nb::int_>(operand) && std::holds_alternative<float>(scalar))) {
      throw std::invalid_argument(
          std::string(
              "[precompiled_cuda_kernel] A scalar is a bool, a 32-bit int or a float, not ") +
          nb::repr(operand).c_str() + ".");
    }
  }
  return scalars;
}

AnyResult cuda_kernel(Text name, Names input_names, Names output_names, Text source, Text header,
                      bool ensure_row_contiguous, int shared_memory) {
  require_gpu("cuda_kernel", name);
  const cuda::KernelDefinition definition{name, input_names, output_names, source, header};
  return nb::cpp_function(
      [=](Operands inputs, std::vector<Shape> shapes, std::vector<Dtype> dtypes, Threads grid,
          Threads threadgroup, std::optional<cuda::Template> given,
          std::optional<double> init_value, bool verbose, StreamArgument on) {
        const StreamScope scope(on.stream);
        const cuda::KernelLaunch launch{std::move(shapes),    std::move(dtypes), grid,
                                        threadgroup,          shared_memory,     init_value,
                                        ensure_row_contiguous};
        const Arrays arrays = arrays_of(inputs);
        const cuda::Template arguments = given.value_or(cuda::Template{});
        if (verbose) nb::print(cuda::kernel_program(definition, arrays, launch, arguments).c_str());
        return cuda::run_kernel(definition, arrays, launch, arguments);
      },
      nb::kw_only(), "inputs"_a, "output_shapes"_a, "output_dtypes"_a, "grid"_a, "threadgroup"_a,
      "template"_a = nb::none(), "init_value"_a = nb::none(), "verbose"_a = false,
      "stream"_a = nb::none());
}

Arrays precompiled_cuda_kernel(Text name, const nb::bytes& code, Operands inputs,
                               std::vector<Shape> shapes, std::vector<Dtype> dtypes,
                               Operands scalars, Threads grid, Threads threadgroup,
                               int shared_memory, std::optional<double> init_value,
                               bool ensure_row_contiguous, StreamArgument on) {
  require_gpu("precompiled_cuda_kernel", name);
  const StreamScope scope(on.stream);
  return cuda::run_compiled_kernel(name, std::string(code.c_str(), code.size()), arrays_of(inputs),
                                   {std::move(shapes), std::move(dtypes), grid, threadgroup,
                                    shared_memory, init_value, ensure_row_contiguous},
                                   scalars_of(scalars));
}

void bind_user_kernels(nb::module_& core) {
  nb::module_ module = submodule(core, "fast");
  // Programs make Metal kernels when they are imported, and call them only if Metal is there.
  module.def(
      "metal_kernel",
      [](Text name, Names, Names, Text, Text, bool, bool, nb::handle) -> AnyResult {
        return nb::cpp_function([name](const nb::args&, const nb::kwargs&) {
          refuse("metal_kernel", name, "Brazen has no Metal back end");
        });
      },
      "name"_a, "input_names"_a, "output_names"_a, "source"_a, "header"_a = "",
      "ensure_row_contiguous"_a = true, "atomic_outputs"_a = false,
      "compile_options"_a = nb::none(), "Gives a function that raises RuntimeError when called.");
  module.def("cuda_kernel", cuda_kernel, "name"_a, "input_names"_a, "output_names"_a, "source"_a,
             "header"_a = "", "ensure_row_contiguous"_a = true, "shared_memory"_a = 0,
             "Gives a function that runs `source` as the body of a CUDA kernel.");
  module.def(
      "precompiled_cuda_kernel", precompiled_cuda_kernel, nb::kw_only(), "name"_a,
      "compiled_source"_a, "inputs"_a, "output_shapes"_a, "output_dtypes"_a, "scalars"_a, "grid"_a,
      "threadgroup"_a, "shared_memory"_a = 0, "init_value"_a = nb::none(),
      "ensure_row_contiguous"_a = false, "stream"_a = nb::none(),
      "Run a kernel in PTX or a cubin, which takes the inputs, the outputs and the scalars.");
}

const Bindings kUserKernels(bind_user_kernels);

}  // namespace
}  // namespace brazen::python
