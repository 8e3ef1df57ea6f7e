#include "cuda/device/driver.h"

#include "core/error.h"
#include "cuda/launch/compiler.h"

namespace brazen::cuda {
namespace {

constexpr int kOldestArchitecture = 75;

std::string describe(CUresult result) {
  const char* name = "an unknown error";
  const char* text = "";
  BRAZEN_SYMBOL(driver(), cuGetErrorName)(result, &name);
  BRAZEN_SYMBOL(driver(), cuGetErrorString)(result, &text);
  return name != nullptr && text != nullptr ? cat(text, ", ", name) : cat("error ", int{result});
}

}  // namespace

Gpu start_gpu() {
  const auto require = [](CUresult result) {
    if (result == CUDA_SUCCESS) return;
    throw std::runtime_error(cat("the driver cannot start a GPU (", describe(result), ")"));
  };
  Gpu found;
  require(BRAZEN_SYMBOL(driver(), cuInit)(0));
  require(BRAZEN_SYMBOL(driver(), cuDriverGetVersion)(&found.driver_version));
  if (found.driver_version / 1000 < CUDA_VERSION / 1000) {
    throw std::runtime_error(cat("the driver is for CUDA ", found.driver_version / 1000,
                                 ", and this build needs CUDA ", CUDA_VERSION / 1000));
  }
  CUdevice device = 0;
  require(BRAZEN_SYMBOL(driver(), cuDeviceGet)(&device, 0));
  char name[256] = {};
  require(BRAZEN_SYMBOL(driver(), cuDeviceGetName)(name, sizeof(name) - 1, device));
  found.name = name;
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    require(BRAZEN_SYMBOL(driver(), cuDeviceGetAttribute)(&value, which, device));
    return value;
  };
  found.architecture = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                       attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  if (found.architecture < kOldestArchitecture) {
    throw std::runtime_error(cat("the ", found.name, " is sm_", found.architecture,
                                 ", and the kernels need sm_", kOldestArchitecture));
  }
  found.processors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  found.shared_bytes = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  found.cache_bytes = attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
  found.has_memory_pools = attribute(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED) != 0;
  compiler_version();  // Fails if NVRTC is missing.

  require(BRAZEN_SYMBOL(driver(), cuDevicePrimaryCtxRetain)(&found.context, device));
  require(BRAZEN_SYMBOL(driver(), cuCtxSetCurrent)(found.context));
  require(BRAZEN_SYMBOL(driver(), cuStreamCreate)(&found.queue, CU_STREAM_NON_BLOCKING));
  size_t free_bytes = 0, total_bytes = 0;
  require(BRAZEN_SYMBOL(driver(), cuMemGetInfo)(&free_bytes, &total_bytes));
  found.memory_bytes = static_cast<int64_t>(total_bytes);
  return found;
}

const Library& driver() {
  static const Library& library = *new Library("libcuda.so.1");
  return library;
}

void check(CUresult result, const char* call) {
  if (result != CUDA_SUCCESS)
    fail<std::runtime_error>("cuda", call, " failed: ", describe(result), ".");
}

int64_t free_memory() {
  size_t free_bytes = 0, total_bytes = 0;
  BRAZEN_DRIVER(cuMemGetInfo, &free_bytes, &total_bytes);
  return static_cast<int64_t>(free_bytes);
}

}  // namespace brazen::cuda
