#pragma once

// The parts of the binary interfaces of NCCL and of the CUDA driver that the nccl back end uses.

#include "comm/library.h"

namespace brazen::comm::nccl {

using Handle = void*;

struct UniqueId {
  char bytes[128];
};
enum Op : int { kSum = 0, kMax = 2, kMin = 3 };
// clang-format off
enum Type : int {
  kInt8, kUint8, kInt32, kUint32, kInt64, kUint64, kFloat16, kFloat32, kFloat64, kBfloat16
};
// clang-format on

struct Api {
  Library library{"NCCL",
                  {"libnccl.so.2"},
                  "Install the nvidia-nccl package for your version of CUDA, or libnccl2."};

  const char* (*error_string)(int) = library["ncclGetErrorString"];
  int (*unique_id)(UniqueId*) = library["ncclGetUniqueId"];
  int (*init)(Handle* comm, int size, UniqueId, int rank) = library["ncclCommInitRank"];
  int (*async_error)(Handle comm, int* error) = library["ncclCommGetAsyncError"];
  int (*abort)(Handle comm) = library["ncclCommAbort"];

  using Reduction = int (*)(const void*, void*, size_t count, Type, Op, Handle comm, Handle stream);
  Reduction all_reduce = library["ncclAllReduce"], reduce_scatter = library["ncclReduceScatter"];
  int (*all_gather)(const void*, void*, size_t, Type, Handle, Handle) = library["ncclAllGather"];
  int (*broadcast)(const void*, void*, size_t, Type, int root, Handle,
                   Handle) = library["ncclBroadcast"];
  int (*send)(const void*, size_t, Type, int to, Handle, Handle) = library["ncclSend"];
  int (*recv)(void*, size_t, Type, int from, Handle, Handle) = library["ncclRecv"];
};

inline constexpr int kNotReady = 600, kMemoryTypeAttribute = 2, kHostMemory = 1;
inline constexpr unsigned kEventWithoutTiming = 2;

/// Device addresses are 64-bit integers to the driver, which are passed as pointers are.
struct Driver {
  Library library{"the NVIDIA driver", {"libcuda.so.1"}, "The nccl back end needs an NVIDIA GPU."};

  int (*init)(unsigned flags) = library["cuInit"];
  int (*error_string)(int, const char**) = library["cuGetErrorString"];
  int (*device_count)(int*) = library["cuDeviceGetCount"];
  int (*device)(int* device, int ordinal) = library["cuDeviceGet"];
  int (*retain_context)(Handle*, int device) = library["cuDevicePrimaryCtxRetain"];
  int (*push_context)(Handle) = library["cuCtxPushCurrent_v2"];
  int (*pop_context)(Handle*) = library["cuCtxPopCurrent_v2"];

  int (*pointer_attribute)(void* value, int, const void*) = library["cuPointerGetAttribute"];
  int (*allocate)(void**, size_t) = library["cuMemAlloc_v2"];
  int (*free)(void*) = library["cuMemFree_v2"];
  int (*copy)(void* to, const void* from, size_t, Handle stream) = library["cuMemcpyAsync"];

  int (*event_create)(Handle*, unsigned flags) = library["cuEventCreate"];
  int (*event_record)(Handle, Handle stream) = library["cuEventRecord"];
  int (*event_query)(Handle) = library["cuEventQuery"];
  int (*event_destroy)(Handle) = library["cuEventDestroy_v2"];
};

}  // namespace brazen::comm::nccl
