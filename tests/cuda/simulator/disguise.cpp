// Stands in front of the real driver, and makes a Hopper card report the architecture and limits
// of the simulator's device. With the stand-in for NVRTC, which gives PTX, the card then runs what
// that device would. `../run.sh other-cards` builds both.

#include <cuda.h>
#include <dlfcn.h>

#include "machine/device.h"

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice ordinal) {
  const simulator::Device& card = simulator::device();
  const std::pair<CUdevice_attribute, int> changed[] = {
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, card.arch / 10},
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, card.arch % 10},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, card.block_shared()},
      {CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, card.has_pools}};
  for (const auto& [known, answer] : changed) {
    if (known != attribute) continue;
    *value = answer;
    return CUDA_SUCCESS;
  }
  static void* const real = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuDeviceGetAttribute");
  return reinterpret_cast<decltype(&cuDeviceGetAttribute)>(real)(value, attribute, ordinal);
}
