#include "cuda/launch/kernel_cache.h"

#include "core/runtime/timeline.h"
#include "cuda/device/device.h"
#include "cuda/launch/compiler.h"
#include "cuda/launch/cubin_cache.h"
#include "cuda/launch/launch.h"

namespace brazen::cuda {

GpuKernel load_kernel(const Cubin& cubin, std::string name) {
  activate();
  GpuKernel loaded{std::move(name)};
  CUmodule module = nullptr;
  BRAZEN_DRIVER(cuModuleLoadData, &module, cubin.image.c_str());
  BRAZEN_DRIVER(cuModuleGetFunction, &loaded.function, module, cubin.symbol.c_str());
  if (const Shape sizes = parameter_sizes(loaded); !sizes.empty())
    loaded.first_parameter_bytes = sizes[0];
  int fixed = 0;
  BRAZEN_DRIVER(cuFuncGetAttribute, &fixed, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, loaded.function);
  BRAZEN_DRIVER(cuFuncGetAttribute, &loaded.max_threads, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK,
                loaded.function);
  loaded.max_shared_bytes = gpu().shared_bytes - fixed;
  BRAZEN_DRIVER(cuFuncSetAttribute, loaded.function,
                CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, loaded.max_shared_bytes);
  return loaded;
}

GpuKernel build_kernel(const KernelSource& source) {
  const timeline::Span span("load or compile", [&] { return source.instance; });
  if (includes_other_files(source))
    return load_kernel(compile(source, gpu().architecture), source.instance);
  const std::string input = compiler_input(source, gpu().architecture);
  if (const std::optional<Cubin> cached = device().cubins().read(input)) {
    try {
      return load_kernel(*cached, source.instance);
    } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch): it is a miss
    }
  }
  const Cubin cubin = compile(source, gpu().architecture);
  device().cubins().write(input, cubin);
  return load_kernel(cubin, source.instance);
}

}  // namespace brazen::cuda
