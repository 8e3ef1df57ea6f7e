// Users' own CUDA kernels: checks a call, and writes the program around the kernel's body.

#include <algorithm>
#include <cctype>

#include "brazen/cuda.h"
#include "core/ops/user_kernel.h"
#include "ops/fast/compiled_code.h"
#include "ops/rules.h"

namespace brazen::cuda {
namespace {

constexpr std::string_view kOp = "cuda_kernel";

Specs user_kernel_infer(const Inference& in) {
  const KernelLaunch& launch = in.params.payload_as<op::UserKernel>().launch;
  Specs results;
  for (const Shape& shape : launch.output_shapes) {
    checked_size(in.name, shape);
    results.push_back({shape, launch.output_dtypes[results.size()]});
  }
  return results;
}

const RegisterRules kRules(op::kUserKernel, {.infer = user_kernel_infer,
                                             .arity = {0, kVariadic},
                                             .fixes_lengths = true,
                                             .has_payload = true});

bool is_word_character(char c) {
  return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_';
}

std::string identifier(const std::string& name) {
  if (name.empty() || std::isdigit(static_cast<unsigned char>(name[0])) != 0 ||
      !std::ranges::all_of(name, is_word_character)) {
    fail(kOp, "'", name, "' is not a C++ identifier.");
  }
  return name;
}

bool has_word(const std::string& text, const std::string& word) {
  for (size_t at = text.find(word); at != text.npos; at = text.find(word, at + 1)) {
    if ((at == 0 || !is_word_character(text[at - 1])) && !is_word_character(text[at + word.size()]))
      return true;
  }
  return false;
}

std::string element_type(Dtype dtype) {
  if (dtype == float32) return "float";
  if (dtype == float64) return "double";
  return dtype == bool_ ? "bool" : cat(dtype, "_t");
}

std::string declaration_of(const std::string& name, const TemplateArgument& argument) {
  if (const Dtype* dtype = std::get_if<Dtype>(&argument)) {
    return cat("using ", identifier(name), " = ", element_type(*dtype), ";\n");
  }
  const bool* flag = std::get_if<bool>(&argument);
  return cat(flag != nullptr ? "constexpr bool " : "constexpr int ", identifier(name), " = ",
             flag != nullptr ? int{*flag} : std::get<int>(argument), ";\n");
}

/// The parameters for one input, which has those of its facts that the body names.
std::string parameters_of(const std::string& name, const array& input, const std::string& body,
                          op::UserKernel::Facts& facts) {
  facts = {has_word(body, name + "_shape"), has_word(body, name + "_strides"),
           has_word(body, name + "_ndim")};
  const bool is_too_long =
      std::ranges::any_of(input.shape(), [](int64_t length) { return length > INT32_MAX; });
  if (((facts.shape || facts.strides) && input.ndim() > op::UserKernel::kMaxDims) ||
      (facts.shape && is_too_long)) {
    fail(kOp, "A kernel can be told of ", op::UserKernel::kMaxDims,
         " axes with 32-bit lengths, but '", name, "' has shape ", input.shape(), ".");
  }
  return cat("const ", element_type(input.dtype()), "* ", identifier(name), ", ",
             facts.shape ? cat("const __grid_constant__ Shape ", name, "_shape, ") : "",
             facts.strides ? cat("const __grid_constant__ Strides ", name, "_strides, ") : "",
             facts.ndim ? cat("const int ", name, "_ndim, ") : "");
}

void check(const std::string& name, const KernelLaunch& launch) {
  if (current_stream().device.type != DeviceType::gpu) {
    fail<std::runtime_error>(kOp, "Cannot run the kernel '", name, "' on the CPU.");
  }
  if (launch.output_shapes.empty() || launch.output_shapes.size() != launch.output_dtypes.size()) {
    fail(kOp, "A kernel needs one output or more, each with a shape and a dtype, but there are ",
         launch.output_shapes.size(), " shapes and ", launch.output_dtypes.size(), " dtypes.");
  }
  if (std::ranges::min(launch.grid) < 0 || std::ranges::min(launch.threadgroup) < 1 ||
      launch.shared_memory < 0) {
    fail(kOp, "The grid and the shared memory cannot be negative, nor a threadgroup empty.");
  }
}

Arrays outputs_of(op::UserKernel kernel, const Arrays& inputs) {
  Params params;
  params.payload = std::make_shared<op::UserKernel>(std::move(kernel));
  return apply_tuple(kOp, op::kUserKernel, Inputs(inputs.begin(), inputs.end()), std::move(params));
}

op::UserKernel written(const KernelDefinition& definition, const Arrays& inputs,
                       const KernelLaunch& launch, const Template& arguments) {
  if (inputs.size() != definition.input_names.size() ||
      launch.output_dtypes.size() != definition.output_names.size()) {
    fail(kOp, "The kernel '", definition.name, "' has ", definition.input_names.size(),
         " inputs and ", definition.output_names.size(), " outputs, but was given ", inputs.size(),
         " and ", launch.output_dtypes.size(), ".");
  }
  op::UserKernel kernel;
  kernel.name = "custom_kernel_" + identifier(definition.name);
  kernel.launch = launch;
  kernel.facts.resize(inputs.size());
  std::string signature;
  for (size_t i = 0; i < inputs.size(); ++i) {
    signature +=
        parameters_of(definition.input_names[i], inputs[i], definition.source, kernel.facts[i]);
  }
  for (size_t i = 0; i < definition.output_names.size(); ++i) {
    signature += cat(i == 0 ? "" : ", ", element_type(launch.output_dtypes[i]), "* ",
                     identifier(definition.output_names[i]));
  }
  std::string constants;
  for (const auto& [name, argument] : arguments) constants += declaration_of(name, argument);
  // The line numbers in the compiler's messages are then the user's own.
  const std::string code =
      cat("#line 1 \"header\"\n", definition.header, "\n__global__ void ", kernel.name, "(",
          signature, ") {\n", constants, "#line 1 \"source\"\n", definition.source, "\n}\n");
  kernel.code =
      cat("#define BRAZEN_MAX_DIMS ", op::UserKernel::kMaxDims,
          "\n#include \"cuda/kernels/user_prelude.cuh\"\n",
          has_word(code, "complex64_t")
              ? "#include <cuda/std/complex>\nusing complex64_t = cuda::std::complex<float>;\n"
              : "",
          code);
  return kernel;
}

}  // namespace

std::string kernel_program(const KernelDefinition& definition, const Arrays& inputs,
                           const KernelLaunch& launch, const Template& arguments) {
  return written(definition, inputs, launch, arguments).code;
}

Arrays run_kernel(const KernelDefinition& definition, const Arrays& inputs,
                  const KernelLaunch& launch, const Template& arguments) {
  check(definition.name, launch);
  return outputs_of(written(definition, inputs, launch, arguments), inputs);
}

Arrays run_compiled_kernel(const std::string& name, const std::string& code, const Arrays& inputs,
                           const KernelLaunch& launch, const std::vector<KernelScalar>& scalars) {
  check(name, launch);
  if (!holds_what_it_points_to(code)) {
    fail(kOp, "The compiled code of '", name, "' is cut short or damaged.");
  }
  op::UserKernel kernel;
  kernel.name = name;
  kernel.code = code;
  kernel.is_compiled = true;
  kernel.facts.resize(inputs.size());
  kernel.scalars = scalars;
  kernel.launch = launch;
  return outputs_of(std::move(kernel), inputs);
}

}  // namespace brazen::cuda
