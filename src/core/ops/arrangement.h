#pragma once

// What every back end's reductions do first.

#include "core/ops/reduce.h"
#include "core/runtime/backend.h"

namespace brazen::op {

/// A reduction's input with its axes in the order of memory, and merged where that is possible.
struct Arrangement {
  Arrangement(const Tensor& input, const Shape& axes, bool keepdims);
  /// `params` are a ReduceParams and its list.
  Arrangement(const Tensor& input, const Params& params)
      : Arrangement(input, params.list_after<ReduceParams>(),
                    params.as<ReduceParams>().keepdims != 0) {}

  Tensor values;
  Axes reduced;
  /// Lays the output's axes over results that are row-major in the arranged order.
  Strides result_strides;

 private:
  void add_axis(int64_t length, int64_t stride, bool reduces);
};

}  // namespace brazen::op
