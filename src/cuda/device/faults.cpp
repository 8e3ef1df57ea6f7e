#include "cuda/device/faults.h"

#include <algorithm>
#include <mutex>

#include "core/memory/placement.h"
#include "core/runtime/backend.h"
#include "cuda/device/driver.h"

namespace brazen::cuda {
namespace {

constexpr int kMaxKinds = 32;

constinit std::mutex lock;
using Thrower = void (*)();
constinit Thrower throwers[kMaxKinds] = {};
constinit int kinds = 0;
/// Host memory that the GPU can write. For each kind, a batch in which it was raised, or 0.
constinit volatile uint64_t* raised = nullptr;

}  // namespace

Fault fault_flag(void (*thrower)()) {
  const uint64_t batch = accelerator().open_batch();
  const std::lock_guard guard(lock);
  if (raised == nullptr) {
    activate();
    void* memory = nullptr;
    BRAZEN_DRIVER(cuMemHostAlloc, &memory, kMaxKinds * sizeof(uint64_t), CU_MEMHOSTALLOC_DEVICEMAP);
    std::fill_n(static_cast<uint64_t*>(memory), kMaxKinds, 0);
    raised = static_cast<uint64_t*>(memory);
  }
  const auto kind = std::find(throwers, throwers + kinds, thrower) - throwers;
  if (kind == kMaxKinds) fail<std::logic_error>("cuda", "There are too many kinds of fault.");
  if (kind == kinds) throwers[kinds++] = thrower;
  return {raised + kind, batch};
}

void throw_faults(uint64_t finished) {
  const std::lock_guard guard(lock);
  for (int kind = 0; kind < kinds; ++kind) {
    if (const uint64_t batch = raised[kind]; batch != 0 && batch <= finished) {
      if (!drops_errors) raised[kind] = 0;
      throwers[kind]();
    }
  }
}

}  // namespace brazen::cuda
