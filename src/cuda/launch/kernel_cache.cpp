#include "cuda/launch/kernel_cache.h"

#include "core/runtime/timeline.h"
#include "cuda/device/device.h"
#include "cuda/launch/compiler.h"
#include "cuda/launch/cubin_cache.h"

namespace brazen::cuda {
namespace {

// Each takes a few hundred megabytes, and a step seldom has more large kernels.
constexpr size_t kMaxCompilers = 8;

LoadedKernel compile_and_keep(const KernelSource& source, const std::string& input) {
  const timeline::Span span("compile", [&] { return source.instance; });
  const Cubin cubin = compile(source, gpu().architecture);
  if (!input.empty()) device().cubins().write(input, cubin);
  return load_kernel(cubin, source.instance);
}

}  // namespace

GpuKernel GpuKernel::of(LoadedKernel kernel) {
  std::promise<LoadedKernel> promise;
  promise.set_value(std::move(kernel));
  return {promise.get_future()};
}

LoadedKernel load_kernel(const Cubin& cubin, std::string name) {
  activate();
  LoadedKernel loaded{std::move(name)};
  CUmodule module = nullptr;
  BRAZEN_DRIVER(cuModuleLoadData, &module, cubin.image.c_str());
  BRAZEN_DRIVER(cuModuleGetFunction, &loaded.function, module, cubin.symbol.c_str());
  size_t offset = 0, bytes = 0;
  if (BRAZEN_SYMBOL(driver(), cuFuncGetParamInfo)(loaded.function, 0, &offset, &bytes) ==
      CUDA_SUCCESS) {
    loaded.first_parameter_bytes = bytes;
  }
  int fixed = 0;
  BRAZEN_DRIVER(cuFuncGetAttribute, &fixed, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, loaded.function);
  BRAZEN_DRIVER(cuFuncGetAttribute, &loaded.max_threads, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK,
                loaded.function);
  loaded.max_shared_bytes = gpu().shared_bytes - fixed;
  BRAZEN_DRIVER(cuFuncSetAttribute, loaded.function,
                CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, loaded.max_shared_bytes);
  return loaded;
}

GpuKernel KernelCache::build(const KernelSource& source, bool can_fail) {
  if (includes_other_files(source)) return GpuKernel::of(compile_and_keep(source, {}));
  const std::string input = compiler_input(source, gpu().architecture);
  if (const std::optional<Cubin> cached = device().cubins().read(input)) {
    try {
      const timeline::Span span("load a kernel", [&] { return source.instance; });
      return GpuKernel::of(load_kernel(*cached, source.instance));
    } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch): it is a miss
    }
  }
  if (can_fail) return GpuKernel::of(compile_and_keep(source, input));

  std::erase_if(compiling_, [](const GpuKernel& each) { return each.is_ready(); });
  if (compiling_.size() >= kMaxCompilers) compiling_.front().code.wait();
  // With no thread to spare, it is compiled when it is first waited for.
  const GpuKernel kernel{
      std::async(std::launch::async | std::launch::deferred, compile_and_keep, source, input)};
  device().launches().add_wait([kernel](CUstream /*stream*/) { kernel.code.wait(); },
                               /*launches=*/false);
  return compiling_.emplace_back(kernel);
}

}  // namespace brazen::cuda
