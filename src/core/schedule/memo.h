#pragma once

#include <memory>
#include <vector>

#include "core/graph/node.h"
#include "core/runtime/backend.h"
#include "core/schedule/schedule.h"

namespace brazen {

/// What was bound to a schedule when it last ran, and what its kernels made of that. It holds no
/// array's memory.
class Memo {
 public:
  explicit Memo(const Schedule& schedule);

  /// These enclose each run, or its first steps.
  void begin();
  void end();
  /// Tells of the value that a slot has in this run, before any step reads it.
  void note(int32_t slot, const Node& node);
  /// Runs a step, with as little of its preparation as its changes allow.
  void run(size_t index, Task& task);

  /// Where a step's prepared kernel is kept.
  std::unique_ptr<PreparedKernel>* prepared(size_t index) { return &steps_[index].prepared; }

 private:
  /// Times are the numbers of runs.
  struct Slot {
    uint64_t sequence = 0;  ///< Of the node, whose value never changes.
    uint64_t layout_changed = 0, changed = 0;
    uint64_t address = 0;  ///< Or the bits of a host scalar.
    int64_t buffer_bytes = 0;
    uint8_t kind = 0;  ///< The device, and whether the memory is borrowed or has a mirror.
    Shape shape;
    Strides strides;
  };
  struct StepState {
    uint64_t last_run = 0;  ///< 0 if nothing of it can be used again.
    std::unique_ptr<PreparedKernel> prepared;
    SmallVector<int64_t, 6> words;
  };

  const Schedule& schedule_;
  uint64_t run_ = 0;
  std::vector<Slot> slots_;
  std::vector<StepState> steps_;
  std::unique_ptr<Replay> replay_;
};

}  // namespace brazen
