#pragma once

#include <memory>
#include <vector>

#include "core/graph/node.h"
#include "core/runtime/backend.h"
#include "core/schedule/invariants.h"
#include "core/schedule/schedule.h"

namespace brazen {

/// What was bound to a schedule when it last ran, and what its kernels made of that. It holds no
/// array's memory.
class Memo {
 public:
  Memo(const Dag& dag, const Schedule& schedule);

  static bool pays_for(const Dag& dag, const Schedule& schedule);

  /// These enclose each run, or its first steps.
  void begin();
  void end();
  /// These tell of the value that a slot has in this run, before any step reads it.
  void note_argument(int32_t slot, const Node& node) {
    // An evaluated node never changes, but for its mirror.
    const bool has_mirror = node.mirror.load(std::memory_order_acquire) != nullptr;
    Times& times = times_[slot];
    if (node.sequence != 0 && times.sequence == node.sequence && !has_mirror) return;
    times.sequence = has_mirror ? 0 : node.sequence;
    times.replaced = run_;
    note(slot, node);
  }
  void note(int32_t slot, const Node& node);
  /// Runs a step, with as little of its preparation as its changes allow. Gives whether its results
  /// are known to be where and how they were the last time.
  bool run(size_t index, Task& task);

  /// Where a step's prepared kernel is kept.
  std::unique_ptr<PreparedKernel>* prepared(size_t index) { return &steps_[index].prepared; }

 private:
  /// The runs in which a slot last changed. All that an unchanged step needs is kept small.
  struct Times {
    uint64_t layout_changed = 0, changed = 0;
    uint64_t replaced = UINT64_MAX;  ///< By another array, as a result always is.
    uint64_t sequence = 0;           ///< Of an argument's node.
  };
  struct Binding {
    uint64_t address = 0;  ///< Or the bits of a host scalar.
    int64_t buffer_bytes = 0;
    int kind = 0;  ///< The dtype, the device, and whether the memory is borrowed or has a mirror.
    Shape shape;
    Strides strides;
  };
  using Words = SmallVector<int64_t, 12>;
  struct StepState {
    uint64_t last_run = 0;  ///< 0 if nothing of it can be used again.
    std::unique_ptr<PreparedKernel> prepared;
    Words words;  ///< The parameters and shapes of its members, each after its length.
  };

  bool launch(size_t index, Task& task);

  const Schedule& schedule_;
  Invariants invariants_;
  uint64_t run_ = 0;
  std::vector<Times> times_;
  std::vector<Binding> bindings_;
  std::vector<StepState> steps_;
  std::unique_ptr<Replay> replay_;
};

}  // namespace brazen
