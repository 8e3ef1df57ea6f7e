// Elementwise ops that are built from those in the scalar table, and fuse into one kernel.

#include <cmath>
#include <limits>
#include <numbers>

#include "brazen/elementwise.h"
#include "brazen/reduce.h"
#include "core/error.h"
#include "ops/elementwise.h"

namespace brazen {
namespace {

using scalar::Function;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// Rounds integers to a multiple of 10^digits, exactly.
array round_integers(const array& a, int64_t digits) {
  const bool is_signed = a.dtype() != uint64;
  if (digits > (is_signed ? 18 : 19)) return a * scalar_like(0, a);  // The unit needs over 64 bits.
  uint64_t unit = 1;
  for (int64_t i = 0; i < digits; ++i) unit *= 10;
  const array wide = astype(a, is_signed ? int64 : uint64);
  const auto [units, rest] = divmod(wide, scalar_like(unit, wide));
  const array goes_up = rest + (units & 1) > unit / 2;
  return astype((units + goes_up) * unit, a.dtype());
}

}  // namespace

array positive(const array& a) { return a; }

array real(const array& a) { return a.dtype() == complex64 ? astype(a, float32) : a; }

array reciprocal(const array& a) { return 1.0 / a; }

array degrees(const array& a) { return a * (180 / std::numbers::pi); }

array radians(const array& a) { return a * (std::numbers::pi / 180); }

array round(const array& a, int decimals) {
  if (!is_inexact(a.dtype())) return decimals >= 0 ? a : round_integers(a, -int64_t{decimals});
  if (decimals == 0) return apply_scalar(Function::round_even, a);
  const array wide = astype(a, promote_types(a.dtype(), float32));
  const double unit = std::pow(10.0, std::abs(static_cast<double>(decimals)));
  const array whole = round(decimals > 0 ? wide * unit : wide / unit);
  const array rounded = decimals > 0 ? whole / unit : only(whole != 0, whole * unit);
  // A number too large to scale has no digits that far to the right.
  return astype(where(isfinite(whole), rounded, wide), a.dtype());
}

array floor_divide(const array& a, const array& b) {
  if (promote_types(a.dtype(), b.dtype()) == complex64) return a / b;
  return apply_scalar(Function::quotient, a, b);
}

std::pair<array, array> divmod(const array& a, const array& b) {
  if (a.dtype() == complex64 || b.dtype() == complex64) {
    fail("divmod", "Cannot be applied to complex64.");
  }
  return {floor_divide(a, b), a % b};
}

array clip(const array& a, const OptionalArray& a_min, const OptionalArray& a_max) {
  if (!a_min && !a_max) fail("clip", "Needs a_min, a_max or both.");
  const array raised = a_min ? maximum(a, *a_min) : a;
  return a_max ? minimum(raised, *a_max) : raised;
}

array isposinf(const array& a) { return a == kInfinity; }

array isneginf(const array& a) { return a == -kInfinity; }

array nan_to_num(const array& a, double nan, std::optional<double> posinf,
                 std::optional<double> neginf) {
  if (a.dtype() == complex64 && !(posinf && neginf)) {
    fail("nan_to_num", "complex64 has no finite limits, so it needs both posinf and neginf.");
  }
  if (!is_inexact(a.dtype())) return a;
  const finfo limits(a.dtype());
  const array above = where(isposinf(a), scalar_like(posinf.value_or(limits.max), a), a);
  const array below = where(isneginf(a), scalar_like(neginf.value_or(limits.min), a), above);
  return where(isnan(a), scalar_like(nan, a), below);
}

array isclose(const array& a, const array& b, double rtol, double atol, bool equal_nan) {
  // Differences of integers would wrap, and small tolerances would vanish in a half type.
  const Dtype common = promote_types(a.dtype(), b.dtype());
  const Dtype dtype = is_inexact(common) ? promote_types(common, float32) : float64;
  const array x = astype(a, dtype);
  const array y = astype(b, dtype);
  const array near = abs(x - y) <= abs(y) * rtol + atol;
  const array close = (near && isfinite(x) && isfinite(y)) || x == y;
  return equal_nan ? close || (isnan(x) && isnan(y)) : close;
}

array allclose(const array& a, const array& b, double rtol, double atol, bool equal_nan) {
  return all(isclose(a, b, rtol, atol, equal_nan));
}

array array_equal(const array& a, const array& b, bool equal_nan) {
  if (a.shape() != b.shape()) return array(false);
  return all(equal_nan ? a == b || (isnan(a) && isnan(b)) : a == b);
}

}  // namespace brazen
