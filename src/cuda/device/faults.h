#pragma once

// Errors that only a running kernel can find, such as an index out of range.

#include <cstdint>
#include <mutex>

#include "cuda/kernels/shared.h"

namespace brazen::cuda {

class GpuDevice;

/// A plain function that throws. Each stands for one kind of fault.
using Thrower = void (*)();

class FaultFlags {
 public:
  explicit FaultFlags(GpuDevice& device) : device_(device) {}

  Fault flag_for(Thrower thrower);
  /// Throws for the first flag that was raised in a batch up to `finished`.
  void throw_raised(uint64_t finished);

 private:
  static constexpr int kMaxKinds = 32;

  GpuDevice& device_;
  std::mutex lock_;
  Thrower throwers_[kMaxKinds] = {};
  int kinds_ = 0;
  /// Host memory that the GPU can write. For each kind, a batch in which it was raised, or 0.
  volatile uint64_t* raised_ = nullptr;
};

/// A flag for one launch. If the kernel raises it, the first wait for that work calls `thrower`.
/// The kernel must still leave defined values.
Fault fault_flag(Thrower thrower);
/// As `fault_flag`, for a launch that must be replayed. It has no batch of its own, so a wait for
/// earlier work may be the one that throws.
Fault replayable_fault_flag(Thrower thrower);

}  // namespace brazen::cuda
