#pragma once

#include <cstdint>
#include <deque>
#include <vector>

#include "core/patterns/patterns.h"

namespace brazen {

/// The steps that compute a Dag, in order. It never changes, and serves every graph with that Dag
/// that passes its guards. Each vertex has the slot of its own number, and copies on another device
/// have those after.
class Schedule {
 public:
  struct Entry : Step {
    /// The vertices, in order, of a step whose op is a rewrite's and not its root's.
    std::vector<int32_t> members;
    /// The pinned slots that no later step reads.
    SmallVector<int32_t, 4> unpinned;
    /// Whether the result outlasts the run, or a write to the array that it is a slice of. Then it
    /// must not hold much more memory than it needs.
    bool lasts = false;
    /// What other lasting slices of the same array need of that memory.
    int64_t sibling_bytes = 0;
  };

  Schedule(const Dag& dag, const Bindings& bound);
  Schedule(const Schedule&) = delete;
  Schedule& operator=(const Schedule&) = delete;

  /// For a graph with its Dag.
  bool serves(const Bindings& bound) const;

  std::vector<Entry> steps;
  int32_t slot_count = 0;
  /// The evaluated values that steps read.
  std::vector<int32_t> arguments;
  /// The nodes that inlined instructions read. A run holds a reference to each, its *pin*, as it
  /// does to the values that have no node of the graph.
  std::vector<int32_t> pinned;
  std::vector<bool> is_pinned;  ///< By slot.
  /// For each vertex, the step that computes it or that it is fused into. -1 if there is none.
  std::vector<int32_t> step_of;
  bool uses_accelerator = false;
  bool writes_pages = false;

 private:
  void rewrite(const Dag& dag, const Bindings& bound);
  void add_transfers(const Dag& dag);
  void count_references(const Dag& dag);

  std::deque<Program> programs_;
  std::vector<Guard> guards_;
};

/// Reorders the steps to save memory, and marks the results that last. `producers` gives each
/// vertex's step, and is kept true.
void order_steps(const Dag& dag, std::vector<Schedule::Entry>& steps,
                 std::vector<int32_t>& producers);

}  // namespace brazen
