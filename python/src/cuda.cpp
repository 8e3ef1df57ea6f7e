// The `cuda` submodule.

#include "brazen/cuda.h"

#include "bind.h"
#include "brazen/comm.h"

namespace brazen::python {
namespace {

/// NVIDIA's packages install into the namespace package `nvidia`, which this does not import.
void locate_toolkit() {
  const nb::object spec =
      nb::module_::import_("importlib.machinery").attr("PathFinder").attr("find_spec")("nvidia");
  if (spec.is_none() || spec.attr("submodule_search_locations").is_none()) return;
  for (const nb::handle folder : spec.attr("submodule_search_locations")) {
    const nb::bytes path(nb::module_::import_("os").attr("fsencode")(folder));
    comm::add_library_directory(std::string(path.c_str()) + "/nccl/lib");
    cuda::add_toolkit_directory(std::string(path.c_str()) + "/cu" +
                                std::to_string(cuda::toolkit_version() / 1000));
  }
}

void bind_cuda(nb::module_& core) {
  locate_toolkit();
  nb::module_ module = submodule(core, "cuda");
  module.doc() = "Facts about the back end for NVIDIA GPUs.";
  module.def(
      "is_available", [] { return device_count(DeviceType::gpu) > 0; },
      "Whether ops can run on an NVIDIA GPU.");
  module.def(
      "get_arch_list", [] { return nb::list(); },
      "The GPU architectures that kernels are prebuilt for: none, as they compile on first use.");
  module.def(
      "_compile",
      [](const std::string& header, const std::string& instance, int architecture) {
        const std::string code = cuda::compile_kernel(header, instance, architecture);
        return nb::bytes(code.data(), code.size());
      },
      "header"_a, "instance"_a, "architecture"_a, "The code of one of Brazen's own kernels.");
}

const Bindings kCuda(bind_cuda);

}  // namespace
}  // namespace brazen::python
