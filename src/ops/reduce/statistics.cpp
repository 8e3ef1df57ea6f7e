// Composites of the reductions.

#include <algorithm>

#include "brazen/elementwise.h"
#include "brazen/reduce.h"
#include "brazen/shape.h"
#include "brazen/sort.h"
#include "core/graph/node.h"
#include "ops/elementwise.h"
#include "ops/reduce/reduce.h"

namespace brazen {
namespace {

/// The variance, or its root, computed in at least float32 and in a unit that suits the values.
array spread(const array& a, const Axes& axes, bool keepdims, int64_t ddof, bool takes_root) {
  const array values = astype(a, at_least_float(a.dtype()));
  const Dtype wide = promote_types(values.dtype(), float32);
  array unit = unit_along(values, axes);
  // A variance that needs another unit than these is itself out of range, but its gradient is not.
  if (!takes_root) unit = clip(unit, scalar_like(1, unit), scalar_like(0x1p24, unit));
  const array deviations =
      values / unit - reduce(op::Combine::mean, values, axes, true, wide) / unit;
  const array squares = square(wide == complex64 ? abs(deviations) : deviations);
  const auto freedom = [&] {
    return std::max(static_cast<double>(reduced_count(a, axes)) - static_cast<double>(ddof), 0.0);
  };
  const array variance =
      ddof == 0 ? mean(squares, axes, true) : sum(squares, axes, true) / freedom();
  array result = (takes_root ? sqrt(variance) : variance * unit) * unit;
  if (is_half(a.dtype())) result = astype(result, a.dtype());
  return keepdims ? result : squeeze(result, axes);
}

}  // namespace

array unit_along(const array& a, const Axes& axes) {
  if (a.dtype() == float16) return array(1.0F);
  const array sizes = abs(stop_gradient(a));
  return unit_for(
      reduce(op::Combine::sum, sizes, axes, true, promote_types(sizes.dtype(), float32)));
}

std::pair<array, array> minmax(const array& a, const AxisSet& axes, bool keepdims) {
  return {min(a, axes, keepdims), max(a, axes, keepdims)};
}

array var(const array& a, const AxisSet& axes, bool keepdims, int64_t ddof) {
  return spread(a, reduction_axes("var", axes, a), keepdims, ddof, false);
}

array std(const array& a, const AxisSet& axes, bool keepdims, int64_t ddof) {
  return spread(a, reduction_axes("std", axes, a), keepdims, ddof, true);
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
  const array right = moveaxis(b, axis, -1);
  const Dtype dtype = promote_types(a.dtype(), b.dtype());
  // Each product needs the range of the sum.
  if (dtype == float16) return astype(sum(astype(left, float32) * right, -1), float16);
  if (is_integer(dtype) && size_of(dtype) < 4) {
    return sum(astype(left, is_unsigned(dtype) ? uint32 : int32) * right, -1);
  }
  return sum(conjugate(left) * right, -1);
}

}  // namespace brazen
