#pragma once

// Loop-invariant code motion, for a schedule that runs again and again on a GPU.

#include <cstdint>
#include <memory>
#include <vector>

#include "core/schedule/schedule.h"

namespace brazen {

/// Models compute small values from their weights alone at each token, such as Gemma's `1 + weight`
/// before each norm. Once such a step has read the very same arrays in two runs, its result is
/// kept, and it launches nothing until they change.
class Invariants {
 public:
  Invariants(const Dag& dag, const Schedule& schedule);

  bool covers(size_t step) const { return step < places_.size() && places_[step] >= 0; }
  /// For a step that it covers, in each run. Gives the task its result, if that is kept.
  bool recall(size_t step, Task& task, Node* const* slots);
  /// For when `recall` gave false, and the step has run.
  void offer(size_t step, const Task& task);

 private:
  using Words = SmallVector<int64_t, 24>;

  struct Entry {
    /// The entry that computes each operand, or -1 for an argument.
    SmallVector<int32_t, 4> sources;
    bool is_view = false;
    /// All that the result depended on when the step last ran. Empty if that cannot be told.
    Words signature;
    int64_t version = 0;  ///< Counts the changes of `signature`.
    bool has_repeated = false;
    std::weak_ptr<const Tensor> kept;
  };

  Words signature_of(const Step& step, const Entry& entry, const Task& task,
                     Node* const* slots) const;

  const Schedule& schedule_;
  std::vector<int32_t> places_;  ///< Each step's entry, or -1.
  std::vector<Entry> entries_;
};

/// Frees the results that all schedules keep.
void forget_invariants();

}  // namespace brazen
