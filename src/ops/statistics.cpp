// Composites of the reductions.

#include <algorithm>

#include "brazen/elementwise.h"
#include "brazen/reduce.h"
#include "brazen/shape.h"
#include "brazen/sort.h"
#include "core/node.h"
#include "ops/reduce.h"

namespace brazen {
namespace {

/// The variance in at least float32, where squares of half values do not overflow.
array wide_variance(std::string_view op, const array& a, const AxisSet& axes, bool keepdims,
                    int64_t ddof) {
  const Axes listed = reduction_axes(op, axes, a);
  const array values = astype(a, at_least_float(a.dtype()));
  const Dtype wide = promote_types(values.dtype(), float32);
  const array deviations = values - reduce(op::Combine::mean, values, listed, true, wide);
  const array squares = square(wide == complex64 ? abs(deviations) : deviations);
  if (ddof == 0) return mean(squares, listed, keepdims);
  const double freedom = static_cast<double>(reduced_count(a, listed)) - static_cast<double>(ddof);
  return sum(squares, listed, keepdims) / std::max(freedom, 0.0);
}

array narrowed_like(const array& wide, const array& a) {
  return is_half(a.dtype()) ? astype(wide, a.dtype()) : wide;
}

}  // namespace

std::pair<array, array> minmax(const array& a, const AxisSet& axes, bool keepdims) {
  return {min(a, axes, keepdims), max(a, axes, keepdims)};
}

array var(const array& a, const AxisSet& axes, bool keepdims, int64_t ddof) {
  return narrowed_like(wide_variance("var", a, axes, keepdims, ddof), a);
}

array std(const array& a, const AxisSet& axes, bool keepdims, int64_t ddof) {
  return narrowed_like(sqrt(wide_variance("std", a, axes, keepdims, ddof)), a);
}

array median(const array& a, const AxisSet& axes, bool keepdims) {
  const Axes listed = reduction_axes("median", axes, a);
  const int64_t count = reduced_count(a, listed);
  if (count == 0) fail("median", "Axes ", listed, " of shape ", a.shape(), " hold no elements.");
  const array sorted = sort(merge_to_end(a, listed));
  array result = mean(slice_axis(sorted, -1, (count - 1) / 2, count / 2 + 1), -1);
  if (is_inexact(a.dtype())) {
    const array last = squeeze(slice_axis(sorted, -1, count - 1, count), -1);
    result = where(isnan(last), last, result);
  }
  return keepdims ? expand_dims(result, listed) : result;
}

array diff(const array& a, int64_t n, int axis) {
  axis = reduction_axis("diff", axis, a);
  if (n < 0) fail("diff", "The order must not be negative, but is ", n, ".");
  if (n >= a.shape(axis)) return slice_axis(a, axis, 0, 0);
  array result = a;
  for (int64_t i = 0; i < n; ++i) {
    result = slice_axis(result, axis, 1, result.shape(axis)) - slice_axis(result, axis, 0, -1);
  }
  return result;
}

array vecdot(const array& a, const array& b, int axis) {
  if (a.ndim() == 0 || b.ndim() == 0) fail("vecdot", "Scalars have no axis to sum along.");
  const array left = moveaxis(a, reduction_axis("vecdot", axis, a), -1);
  if (axis < -b.ndim() || axis >= b.ndim() || b.shape(axis) != left.shape(-1)) {
    fail("vecdot", "Shapes ", a.shape(), " and ", b.shape(), " differ on axis ", axis, ".");
  }
  return sum(conjugate(left) * moveaxis(b, axis, -1), -1);
}

}  // namespace brazen
