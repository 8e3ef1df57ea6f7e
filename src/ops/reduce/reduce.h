#pragma once

// What the builders of reductions and scans share.

#include <string_view>

#include "brazen/array.h"
#include "core/ops/reduce.h"

namespace brazen {

/// As `normalize_axis` and `normalize_axes`, but an axis that is out of range throws
/// std::out_of_range, as it does in MLX's reductions.
int reduction_axis(std::string_view op, int axis, const array& a);
Axes reduction_axes(std::string_view op, const AxisSet& axes, const array& a);

/// Applies op::kReduce to sorted axes, with a result of `dtype`.
array reduce(op::Combine combine, const array& a, const Axes& axes, bool keepdims, Dtype dtype);

/// How many elements each result of a reduction combines.
int64_t reduced_count(const array& a, const Axes& axes);

/// Moves sorted axes to the end, and merges them into one.
array merge_to_end(const array& a, const Axes& axes);

/// The array in at least float32, for a composite to round only its result.
array at_least_float32(const array& a);

/// For each slice along `axes`, which are kept, a power of two to divide it by, so that its squares
/// neither overflow nor vanish in the result's dtype: float32, or float64 for float64.
array unit_along(const array& a, const Axes& axes);

}  // namespace brazen
