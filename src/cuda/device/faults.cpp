#include "cuda/device/faults.h"

#include <algorithm>

#include "core/memory/placement.h"
#include "cuda/device/device.h"
#include "cuda/launch/launch.h"

namespace brazen::cuda {

Fault FaultFlags::flag_for(Thrower thrower) {
  const uint64_t batch = device_.open_batch();
  const std::lock_guard guard(lock_);
  if (raised_ == nullptr) {
    device_.activate();
    void* memory = nullptr;
    BRAZEN_DRIVER(cuMemHostAlloc, &memory, kMaxKinds * sizeof(uint64_t), CU_MEMHOSTALLOC_DEVICEMAP);
    std::fill_n(static_cast<uint64_t*>(memory), kMaxKinds, 0);
    raised_ = static_cast<uint64_t*>(memory);
  }
  const auto kind = std::find(throwers_, throwers_ + kinds_, thrower) - throwers_;
  if (kind == kMaxKinds) fail<std::logic_error>("cuda", "There are too many kinds of fault.");
  if (kind == kinds_) throwers_[kinds_++] = thrower;
  return {raised_ + kind, batch};
}

void FaultFlags::throw_raised(uint64_t finished) {
  const std::lock_guard guard(lock_);
  for (int kind = 0; kind < kinds_; ++kind) {
    if (const uint64_t batch = raised_[kind]; batch != 0 && batch <= finished) {
      if (!drops_errors) raised_[kind] = 0;
      throwers_[kind]();
    }
  }
}

Fault fault_flag(Thrower thrower) {
  never_replay();  // A flag has its batch's number.
  return device().faults().flag_for(thrower);
}

Fault replayable_fault_flag(Thrower thrower) {
  return {device().faults().flag_for(thrower).flag, 1};
}

}  // namespace brazen::cuda
