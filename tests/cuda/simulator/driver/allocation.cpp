// Pools, mapped host memory and copies.

#include <cstring>

#include "driver/entry.h"
#include "host_pointer.h"
#include "machine/device.h"
#include "machine/memory.h"

using namespace simulator;

// All pools are one, and it keeps nothing that has been freed.
struct CUmemPoolHandle_st {
  u64 used = 0;
  u64 peak = 0;
  u64 release_threshold = 0;
};

namespace {

CUmemPoolHandle_st the_pool;

u64& pool_attribute(CUmemoryPool pool, CUmemPool_attribute attribute) {
  if (pool != &the_pool) fault("that is not a pool");
  switch (attribute) {
    case CU_MEMPOOL_ATTR_RELEASE_THRESHOLD:
      return pool->release_threshold;
    case CU_MEMPOOL_ATTR_USED_MEM_CURRENT:
    case CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT:
      return pool->used;
    case CU_MEMPOOL_ATTR_USED_MEM_HIGH:
    case CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH:
      return pool->peak;
    default:
      fault("pool attribute %d is not simulated", attribute);
  }
}

CUresult take(CUdeviceptr* address, size_t bytes) {
  if (bytes == 0) return give(address, 0);
  const Region region = bytes <= device().memory - the_pool.used ? allocate(bytes) : Region{};
  if (!region.host) return CUDA_ERROR_OUT_OF_MEMORY;
  the_pool.used += bytes;
  the_pool.peak = std::max(the_pool.peak, the_pool.used);
  return give(address, region.start);
}

}  // namespace

void* brazen_simulator_host_pointer(std::uint64_t address, std::size_t bytes) {
  void* result = nullptr;
  enter("a library call", Needs::init, [&] { return give(&result, global_bytes(address, bytes)); });
  return result;
}

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  return in_context(__func__, [&] {
    if (free) *free = device().memory - the_pool.used;
    if (total) *total = device().memory;
  });
}

CUresult cuMemPoolCreate(CUmemoryPool* pool, const CUmemPoolProps* properties) {
  return in_context(__func__, [&] {
    if (!device().has_pools) fault("this device has no memory pools");
    if (properties->allocType != CU_MEM_ALLOCATION_TYPE_PINNED ||
        properties->location.type != CU_MEM_LOCATION_TYPE_DEVICE || properties->location.id != 0) {
      fault("a pool must be of pinned memory on device 0");
    }
    give(pool, &the_pool);
  });
}

CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void* value) {
  return in_context(__func__, [&] {
    if (attribute < CU_MEMPOOL_ATTR_RELEASE_THRESHOLD) return;  // The policies of reuse.
    u64& field = pool_attribute(pool, attribute);
    if (&field == &pool->used) fault("pool attribute %d is read-only", attribute);
    field = *static_cast<u64*>(value);
    pool->peak = std::max(pool->peak, pool->used);
  });
}

CUresult cuMemPoolGetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void* value) {
  return in_context(__func__,
                    [&] { give(static_cast<u64*>(value), pool_attribute(pool, attribute)); });
}

CUresult cuMemPoolTrimTo(CUmemoryPool, size_t) {
  return in_context(__func__, [] {});
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr* address, size_t bytes, CUmemoryPool pool, CUstream) {
  return enter(__func__, Needs::context, [&] {
    if (pool != &the_pool) fault("that is not a pool");
    return take(address, bytes);
  });
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  return enter(__func__, Needs::context, [&] { return take(address, bytes); });
}

CUresult cuMemFree(CUdeviceptr address) { return cuMemFreeAsync(address, nullptr); }

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream) {
  return in_context(__func__, [&] { the_pool.used -= address ? release(address) : 0; });
}

CUresult cuMemHostAlloc(void** pointer, size_t bytes, unsigned) {
  return enter(__func__, Needs::context, [&] {
    const Region region = allocate(bytes, true);
    return region.host ? give(pointer, region.host) : CUDA_ERROR_OUT_OF_MEMORY;
  });
}

CUresult cuMemFreeHost(void* pointer) {
  return in_context(__func__, [&] { release(reinterpret_cast<u64>(pointer)); });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream) {
  return in_context(__func__, [&] {
    if (bytes) std::memcpy(global_bytes(to, bytes), from, bytes);
  });
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream) {
  return in_context(__func__, [&] {
    if (bytes) std::memcpy(to, global_bytes(from, bytes), bytes);
  });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream) {
  return in_context(__func__, [&] {
    if (to != from && to < from + bytes && from < to + bytes) fault("the ranges overlap");
    if (bytes) std::memmove(global_bytes(to, bytes), global_bytes(from, bytes), bytes);
  });
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream) {
  return in_context(__func__, [&] {
    if (bytes) std::memset(global_bytes(to, bytes), value, bytes);
  });
}
