#pragma once

// Calls into the CUDA driver.

#include <cuda.h>

#include "cuda/device/gpu.h"
#include "cuda/device/library.h"

namespace brazen::cuda {

const Library& driver();

/// Throws std::runtime_error unless the call succeeded.
void check(CUresult result, const char* call);

/// Starts the driver and the first GPU. Throws std::runtime_error with the obstacle.
Gpu start_gpu();

/// The bytes that nobody holds of the GPU that this thread has activated.
int64_t free_memory();

inline CUdeviceptr address_of(const void* data) { return reinterpret_cast<CUdeviceptr>(data); }

}  // namespace brazen::cuda

/// Calls a driver function and checks the result. `activate()` must have run on this thread.
#define BRAZEN_DRIVER(function, ...) \
  ::brazen::cuda::check(BRAZEN_SYMBOL(::brazen::cuda::driver(), function)(__VA_ARGS__), #function)
