#include "brazen/matrix.h"

#include <algorithm>
#include <numbers>

#include "brazen/creation.h"
#include "brazen/elementwise.h"
#include "brazen/reduce.h"
#include "brazen/shape.h"
#include "core/error.h"
#include "core/layout.h"

namespace brazen {
namespace {

array take_diagonal(std::string_view op, const array& a, int64_t offset, int axis1, int axis2) {
  if (a.ndim() < 2) fail(op, "The shape ", a.shape(), " has fewer than two axes.");
  axis1 = normalize_axis(op, axis1, a.ndim());
  axis2 = normalize_axis(op, axis2, a.ndim());
  if (axis1 == axis2) fail(op, "axis1 and axis2 must differ, but both are ", axis1, ".");
  offset = std::clamp(offset, -a.shape(axis1), a.shape(axis2));
  // In this order, neighbouring axes of a row-major array merge without a copy.
  if (axis1 > axis2) {
    std::swap(axis1, axis2);
    offset = -offset;
  }
  const int64_t columns = a.shape(axis2);
  const int64_t row = std::max<int64_t>(-offset, 0);
  const int64_t column = std::max<int64_t>(offset, 0);
  const int64_t count = std::min(a.shape(axis1) - row, columns - column);
  const int64_t start = row * columns + column;
  const array flat = flatten(moveaxis(moveaxis(a, axis2, -1), axis1, -2), -2, -1);
  return slice_axis(flat, -1, start, start + count * (columns + 1), columns + 1);
}

/// Samples `shape`, an even function, at `m` points from -1 to 1.
template <class Function>
array window(int64_t m, const Function& shape) {
  if (m <= 1) return ones({std::max<int64_t>(m, 0)});
  // Counting from the middle makes the two halves equal to the last bit.
  const auto last = static_cast<double>(m - 1);
  return shape(abs(arange(m, float32) * 2 - last) / last);
}

array cosine(const array& x) { return cos(x * std::numbers::pi); }

}  // namespace

array diagonal(const array& a, int64_t offset, int axis1, int axis2) {
  return take_diagonal("diagonal", a, offset, axis1, axis2);
}

array diag(const array& a, int64_t k) {
  if (a.ndim() == 2) return diagonal(a, k);
  if (a.ndim() != 1)
    fail("diag", "The shape ", a.shape(), " is neither a vector's nor a matrix's.");
  if (k < -INT32_MAX || k > INT32_MAX) fail("diag", "Diagonal ", k, " is too far out.");
  const int64_t n = a.size() + std::abs(k);
  const array blank = zeros({checked_size("diag", {n, n})}, a.dtype());
  const int64_t start = k < 0 ? -k * n : k;
  return reshape(slice_update(blank, a, {start}, {start + a.size() * (n + 1)}, {n + 1}), {n, n});
}

array trace(const array& a, int64_t offset, int axis1, int axis2, std::optional<Dtype> dtype) {
  return sum(astype(take_diagonal("trace", a, offset, axis1, axis2), dtype.value_or(a.dtype())),
             -1);
}

array kron(const array& a, const array& b) {
  if (a.size() == 0 || b.size() == 0) {
    fail("kron", "The inputs must not be empty, but their shapes are ", a.shape(), " and ",
         b.shape(), ".");
  }
  checked_size("kron", {a.size(), b.size()});
  Shape outer;
  Shape inner;
  Shape shape;
  for (int axis = -std::max(a.ndim(), b.ndim()); axis < 0; ++axis) {
    const int64_t copies = -axis <= a.ndim() ? a.shape(axis) : 1;
    const int64_t length = -axis <= b.ndim() ? b.shape(axis) : 1;
    outer = join(outer, {copies, 1});
    inner = join(inner, {1, length});
    shape.push_back(copies * length);
  }
  return reshape(reshape(a, outer) * reshape(b, inner), shape);
}

Arrays meshgrid(const Arrays& arrays, bool sparse, std::string_view indexing) {
  if (indexing != "xy" && indexing != "ij") {
    fail("meshgrid", "The indexing must be 'xy' or 'ij', but it is '", indexing, "'.");
  }
  const bool swaps = indexing == "xy" && arrays.size() > 1;
  Arrays grids;
  for (size_t i = 0; i < arrays.size(); ++i) {
    Shape shape(arrays.size(), 1);
    shape[swaps && i < 2 ? 1 - i : i] = arrays[i].size();
    grids.push_back(reshape(arrays[i], shape));
  }
  return sparse ? grids : broadcast_arrays(grids);
}

array bartlett(int64_t m) {
  return window(m, [](const array& x) { return 1 - x; });
}

array blackman(int64_t m) {
  // 0.42 + 0.5 cos(pi x) + 0.08 cos(2 pi x), factored so that it never rounds below zero.
  return window(m, [](const array& x) {
    const array c = cosine(x);
    return (1 + c) * (0.34 + 0.16 * c);
  });
}

array hamming(int64_t m) {
  return window(m, [](const array& x) { return 0.54 + 0.46 * cosine(x); });
}

array hanning(int64_t m) {
  return window(m, [](const array& x) { return 0.5 + 0.5 * cosine(x); });
}

}  // namespace brazen
