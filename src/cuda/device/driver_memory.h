#pragma once

// Where the allocator gets device memory from. Its caller holds a lock, and has activated the GPU.

#include <cstddef>
#include <cstdint>
#include <memory>

namespace brazen::cuda {

class GpuDevice;

class DriverMemory {
 public:
  /// The driver's stream-ordered pool or, on a device without one (many virtual GPUs), plain
  /// allocations with a cache of their own.
  static std::unique_ptr<DriverMemory> create(GpuDevice& device);
  virtual ~DriverMemory() = default;

  /// Null if the device is out of memory.
  virtual std::byte* take(int64_t bytes) = 0;
  /// Kernels that are already queued may still use the memory.
  virtual void release(std::byte* data, int64_t bytes) = 0;
  /// Returns unused memory to the driver, until at most `bytes` are reserved.
  virtual void trim_to(int64_t bytes) = 0;
  /// What is in use, and what is kept for later.
  virtual int64_t reserved() const = 0;
};

}  // namespace brazen::cuda
