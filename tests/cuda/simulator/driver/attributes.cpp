// What the device says about itself.

#include <cstdio>

#include "driver/entry.h"
#include "machine/device.h"

using namespace simulator;

namespace {

int attribute_value(CUdevice_attribute attribute) {
  const Device& gpu = device();
  const std::pair<CUdevice_attribute, int> values[] = {
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, gpu.arch / 10},
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, gpu.arch % 10},
      {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, gpu.processors},
      {CU_DEVICE_ATTRIBUTE_WARP_SIZE, kLanes},
      {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, kMaxBlockThreads},
      {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, gpu.processor_threads},
      {CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR, gpu.processor_blocks},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, kDefaultSharedLimit},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, gpu.block_shared()},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, gpu.processor_shared},
      {CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK, gpu.reserved_shared},
      {CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK, 65536},
      {CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR, 65536},
      {CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, 4 << 20},
      {CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, gpu.has_pools},
      {CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING, 1},
      {CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY, 1},
      {CU_DEVICE_ATTRIBUTE_INTEGRATED, 0},
      {CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID, 0},
      {CU_DEVICE_ATTRIBUTE_PCI_BUS_ID, 0},
      {CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID, 0}};
  for (const auto& [known, value] : values) {
    if (known == attribute) return value;
  }
  fault("attribute %d is not simulated", attribute);
}

CUresult on_device(const char* name, CUdevice ordinal, const std::function<CUresult()>& body) {
  return enter(name, Needs::init, [&] { return ordinal ? CUDA_ERROR_INVALID_DEVICE : body(); });
}

}  // namespace

CUresult cuDeviceGetCount(int* count) {
  return enter(__func__, Needs::init, [&] { return give(count, 1); });
}

CUresult cuDeviceGet(CUdevice* result, int ordinal) {
  return on_device(__func__, ordinal, [&] { return give(result, 0); });
}

CUresult cuDeviceGetName(char* name, int size, CUdevice ordinal) {
  return on_device(__func__, ordinal, [&] {
    std::snprintf(name, size, "Brazen simulator (sm_%d)", device().arch);
    return CUDA_SUCCESS;
  });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice ordinal) {
  return on_device(__func__, ordinal, [&] { return give(value, attribute_value(attribute)); });
}
