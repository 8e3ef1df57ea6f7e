#pragma once

// What every back end's reductions, scans and sorts do first. A graph may come from a file, so the
// checks fail unless a task's parameters and output fit its inputs.

#include "core/ops/reduce.h"
#include "core/runtime/backend.h"

namespace brazen::op {

/// A reduction's input with its axes in the order of memory, and merged where that is possible.
struct Arrangement {
  explicit Arrangement(const Task& task);

  Tensor values;
  Axes reduced;
  /// Lays the output's axes over results that are row-major in the arranged order.
  Strides result_strides;

 private:
  void add_axis(int64_t length, int64_t stride, bool reduces);
};

Combine checked_reduction(const Task& task);
void check_arg_reduction(const Task& task, const Arrangement& arranged);
int checked_scan_axis(const Task& task);
void check_softmax(const Task& task);
void check_logsumexp(const Task& task);
int checked_sort_axis(const Task& task);
void check_search(const Task& task);
void check_mask_ranks(const Task& task);

}  // namespace brazen::op
