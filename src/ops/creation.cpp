#include "brazen/creation.h"

#include <algorithm>
#include <cmath>

#include "brazen/elementwise.h"
#include "brazen/shape.h"
#include "core/ops/shape.h"
#include "ops/elementwise.h"
#include "ops/rules.h"

namespace brazen {
namespace {

Specs arange_infer(const Inference& in) {
  in.params.as<op::ArangeParams>();
  if (in.requested.dtype == bool_) fail(in.name, "A range cannot have dtype bool.");
  return {{checked_size(in.name, in.requested.shape)}, in.requested.dtype};
}

// It has no inputs, so no transform ever asks about it.
const RegisterRules kArange(op::kArange, {.infer = arange_infer, .arity = {0}});

array make_range(int64_t count, const op::ArangeParams& range, Dtype dtype) {
  return apply_op("arange", op::kArange, {}, Params::of(range), {{count}, dtype});
}

/// The row and column numbers of an n by m matrix, with diagonal k moved onto the main one.
std::pair<array, array> grid(std::string_view op, int64_t n, int64_t m, int64_t k) {
  checked_size(op, {n, m});
  k = std::clamp(k, -n, m);
  const Dtype dtype = n + m <= INT32_MAX ? int32 : int64;
  return {expand_dims(arange(n, dtype), 1), arange_int(-k, m - k, 1, dtype)};
}

array keep_triangle(std::string_view op, const array& a, int64_t k, bool lower) {
  if (a.ndim() < 2) fail(op, "The shape ", a.shape(), " has fewer than two axes.");
  const auto [rows, columns] = grid(op, a.shape(-2), a.shape(-1), k);
  return where(lower ? rows >= columns : rows <= columns, a, scalar_like(0, a));
}

}  // namespace

array full(const Shape& shape, const array& value, std::optional<Dtype> dtype) {
  checked_size("full", shape);
  if (!broadcasts_to(value.shape(), shape)) {
    fail("full", "Cannot fill shape ", shape, " with values of shape ", value.shape(), ".");
  }
  return materialize(broadcast_to(astype(value, dtype.value_or(value.dtype())), shape));
}

array zeros(const Shape& shape, Dtype dtype) { return full(shape, array(0, dtype)); }
array ones(const Shape& shape, Dtype dtype) { return full(shape, array(1, dtype)); }

array full_like(const array& a, const array& value, std::optional<Dtype> dtype) {
  return full(a.shape(), value, dtype.value_or(a.dtype()));
}
array zeros_like(const array& a, std::optional<Dtype> dtype) {
  return zeros(a.shape(), dtype.value_or(a.dtype()));
}
array ones_like(const array& a, std::optional<Dtype> dtype) {
  return ones(a.shape(), dtype.value_or(a.dtype()));
}

array arange(double start, double stop, double step, Dtype dtype) {
  if (!std::isfinite(start) || !std::isfinite(stop) || std::isnan(step) || step == 0) {
    fail("arange", "Cannot count from ", start, " to ", stop, " in steps of ", step, ".");
  }
  const bool empty = step > 0 ? stop <= start : stop >= start;
  if (std::isinf(step)) step = 2 * (stop - start);
  const double count = empty ? 0 : std::max(1.0, std::ceil((stop - start) / step));
  if (count >= 0x1p60) fail("arange", "A range of ", count, " elements is too long.");
  // In an integer dtype, the first two elements are truncated and then set the step.
  const auto first = convert<int64_t>(start);
  const auto stride = convert<int64_t>(std::trunc(start + step) - std::trunc(start));
  return make_range(static_cast<int64_t>(count), {is_integer(dtype), first, stride, start, step},
                    dtype);
}

array arange_int(int64_t start, int64_t stop, int64_t step, Dtype dtype) {
  if (step == 0) fail("arange", "Cannot count from ", start, " to ", stop, " in steps of 0.");
  const __int128_t span = static_cast<__int128_t>(stop) - start;
  const __int128_t count = std::max<__int128_t>(0, (span + step - (step > 0 ? 1 : -1)) / step);
  if (count >= int64_t{1} << 60) {
    fail("arange", "A range of ", static_cast<double>(count), " elements is too long.");
  }
  return make_range(static_cast<int64_t>(count), {1, start, step, 0, 0}, dtype);
}

array arange(int64_t count, Dtype dtype) { return arange_int(0, count, 1, dtype); }

array linspace(double start, double stop, int64_t count, bool endpoint, Dtype dtype) {
  if (count < 0)
    fail("linspace", "The number of samples must not be negative, but is ", count, ".");
  const auto intervals = static_cast<double>(std::max<int64_t>(1, endpoint ? count - 1 : count));
  // Whole steps stay exact this way, which matters once an integer dtype truncates them.
  const array index = arange(count, float64);
  const array samples = index * ((stop - start) / intervals) + start;
  return astype(where(index == intervals, array(stop, float64), samples), dtype);
}

array eye(int64_t n, std::optional<int64_t> m, int64_t k, Dtype dtype) {
  const auto [rows, columns] = grid("eye", n, m.value_or(n), k);
  return astype(rows == columns, dtype);
}

array identity(int64_t n, Dtype dtype) { return eye(n, n, 0, dtype); }

array tri(int64_t n, std::optional<int64_t> m, int64_t k, Dtype dtype) {
  // As in NumPy and MLX, a negative length counts as none.
  const auto [rows, columns] =
      grid("tri", std::max<int64_t>(n, 0), std::max<int64_t>(m.value_or(n), 0), k);
  return astype(rows >= columns, dtype);
}

array tril(const array& a, int64_t k) { return keep_triangle("tril", a, k, true); }
array triu(const array& a, int64_t k) { return keep_triangle("triu", a, k, false); }

}  // namespace brazen
