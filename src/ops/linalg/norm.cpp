// Norms and the cross product.

#include <cmath>

#include "brazen/elementwise.h"
#include "brazen/linalg.h"
#include "brazen/reduce.h"
#include "brazen/shape.h"
#include "core/layout.h"
#include "ops/linalg/factorize.h"
#include "ops/reduce/reduce.h"
#include "ops/shape/with_length.h"

namespace brazen::linalg {
namespace {

constexpr std::string_view kNorm = "linalg.norm";

// These keep the axes that they reduce.

array euclidean(const array& a, const AxisSet& axes) {
  const array unit = unit_along(a, reduction_axes(kNorm, axes, a));
  array squares = square(real(a) / unit);
  if (a.dtype() == complex64) squares = squares + square(imag(a) / unit);
  return sqrt(sum(squares, axes, true)) * unit;
}

array extreme(const array& a, double sign, int axis) {
  return sign > 0 ? max(a, axis, true) : min(a, axis, true);
}

array vector_norm(const array& a, double order, int axis) {
  if (order == 2) return euclidean(a, axis);
  if (order == 0) return astype(sum(a != 0, axis, true), real(a).dtype());
  const array sizes = abs(a);
  if (order == 1) return sum(sizes, axis, true);
  if (std::isinf(order)) return extreme(sizes, order, axis);
  // Relative to the element that counts most, no power overflows.
  const array one = scalar_like(1, sizes);
  const array most = a.shape(axis) > 0 ? extreme(stop_gradient(sizes), order, axis) : one;
  // The gradient multiplies a cotangent by the unit, so a large one leaves it room.
  const double room = order > 1 ? std::exp2(std::floor(16 / order)) : 1;
  const array unit =
      where(most > 0 && isfinite(most), where(most > 0x1p64, most / room, most), one);
  const array total = sum(power(sizes / unit, scalar_like(order, sizes)), axis, true);
  return power(total, scalar_like(1 / order, sizes)) * unit;
}

/// Reduces the singular values with `reduce`, which takes them along the last axis.
template <class Reduce>
array spectral_norm(const array& a, int rows, int columns, const Reduce& reduce) {
  const array matrices =
      moveaxis(moveaxis(a, std::max(rows, columns), -1), std::min(rows, columns), -2);
  const array values = factorize(kNorm, op::kSvd, matrices, Params::of(op::Vectors::none))[0];
  return expand_dims(squeeze(reduce(values), -1), {rows, columns});
}

array matrix_norm(const array& a, const NormOrder& ord, int rows, int columns) {
  if (const auto* name = std::get_if<std::string>(&ord)) {
    if (*name == "fro" || *name == "f") return euclidean(a, {rows, columns});
    if (*name != "nuc") fail(kNorm, "A matrix has no norm of order '", *name, "'.");
    return spectral_norm(a, rows, columns, [](const array& s) { return sum(s, -1, true); });
  }
  const double order = std::get<double>(ord);
  if (std::abs(order) == 1) return extreme(sum(abs(a), rows, true), order, columns);
  if (std::isinf(order)) return extreme(sum(abs(a), columns, true), order, rows);
  if (std::abs(order) != 2) fail(kNorm, "A matrix has no norm of order ", order, ".");
  return spectral_norm(a, rows, columns, [&](const array& s) { return extreme(s, order, -1); });
}

array any_norm(const array& a, const NormOrder& ord, const AxisSet& axis_set) {
  const bool is_default = std::holds_alternative<std::monostate>(ord);
  const Axes axes = axis_set.listed.value_or(normalize_axes(kNorm, axis_set, a.ndim()));
  if (is_default && (!axis_set.listed || axes.size() <= 2)) return euclidean(a, axis_set);
  if (axes.size() == 2) {
    return matrix_norm(a, ord, normalize_axis(kNorm, axes[0], a.ndim()),
                       normalize_axis(kNorm, axes[1], a.ndim()));
  }
  if (axes.size() != 1) fail(kNorm, "A norm is over one or two axes, not over ", axes, ".");
  if (const auto* name = std::get_if<std::string>(&ord)) {
    fail(kNorm, "A vector has no norm of order '", *name, "'.");
  }
  return vector_norm(a, std::get<double>(ord), axes[0]);
}

}  // namespace

array norm(const array& a, const NormOrder& ord, const AxisSet& axes, bool keepdims) {
  const Dtype dtype = at_least_float(a.dtype());
  // The square of 256 is already too large for float16.
  array result = any_norm(astype(a, is_half(dtype) ? float32 : dtype), ord, axes);
  if (is_half(dtype)) result = astype(result, dtype);
  return keepdims ? result : squeeze(result, normalize_axes(kNorm, axes, a.ndim()));
}

array cross(const array& a, const array& b, int axis) {
  constexpr std::string_view kName = "linalg.cross";
  // Products that overflow float16 can still cancel.
  const Dtype dtype = promote_types(a.dtype(), b.dtype());
  const Dtype wide = dtype == float16 ? float32 : dtype;
  Arrays operands;
  for (const array& operand : {a, b}) {
    const int64_t length = operand.shape(normalize_axis(kName, axis, operand.ndim()));
    if (length != 2 && length != 3) {
      fail(kName, "Axis ", axis, " of shape ", operand.shape(), " must have length 2 or 3.");
    }
    operands.push_back(with_length(astype(operand, wide), axis, 3));
  }
  operands = broadcast_arrays(operands);
  const Arrays u = unstack(operands[0], axis);
  const Arrays v = unstack(operands[1], axis);
  if (u.size() != 3) {
    fail(kName, "Shapes ", a.shape(), " and ", b.shape(), " do not line up on axis ", axis, ".");
  }
  const auto minor = [&](int i, int j) { return astype(u[i] * v[j] - u[j] * v[i], dtype); };
  return stack({minor(1, 2), minor(2, 0), minor(0, 1)}, axis);
}

}  // namespace brazen::linalg
