#pragma once

// Ops that work on each element alone. Their inputs broadcast against each other and are promoted
// to one dtype. Integer arithmetic wraps, and never traps.

#include <utility>

#include "brazen/array.h"

namespace brazen {

/// A scalar with the dtype of `like`.
template <Element T>
array scalar_like(T value, const array& like) {
  return array(value, like.dtype());
}

/// Converts each element as `convert` in dtype.h does. Gives `a` itself if it has that dtype.
array astype(const array& a, Dtype dtype);
/// The bits of the nearest E4M3 value, as uint8. Values past its range saturate at 448.
array to_fp8(const array& x);
/// Decodes E4M3 bits.
array from_fp8(const array& x, Dtype dtype = bfloat16);

array positive(const array& a);
array negative(const array& a);
array abs(const array& a);
array sign(const array& a);
array square(const array& a);
array floor(const array& a);
array ceil(const array& a);
array trunc(const array& a);
/// Rounds to `decimals` places, ties to even.
array round(const array& a, int decimals = 0);
array real(const array& a);
array imag(const array& a);
array conjugate(const array& a);

// These give float32 for integers and booleans.
array reciprocal(const array& a);
array sqrt(const array& a);
array rsqrt(const array& a);
array exp(const array& a);
array expm1(const array& a);
array log(const array& a);
array log2(const array& a);
array log10(const array& a);
array log1p(const array& a);
array sigmoid(const array& a);
array erf(const array& a);
array erfinv(const array& a);
array sin(const array& a);
array cos(const array& a);
array tan(const array& a);
array arcsin(const array& a);
array arccos(const array& a);
array arctan(const array& a);
array sinh(const array& a);
array cosh(const array& a);
array tanh(const array& a);
array arcsinh(const array& a);
array arccosh(const array& a);
array arctanh(const array& a);
array degrees(const array& a);
array radians(const array& a);
array divide(const array& a, const array& b);
array arctan2(const array& a, const array& b);
/// log(exp(a) + exp(b)), without overflow.
array logaddexp(const array& a, const array& b);

array add(const array& a, const array& b);
array subtract(const array& a, const array& b);
array multiply(const array& a, const array& b);
/// Zero if either is zero, even where the other is infinite or NaN.
array multiply_no_nan(const array& a, const array& b);
array floor_divide(const array& a, const array& b);
/// Has the sign of `b`, as in Python.
array remainder(const array& a, const array& b);
/// The quotient, rounded down, and the remainder.
std::pair<array, array> divmod(const array& a, const array& b);
array power(const array& a, const array& b);
/// These give NaN if either is NaN.
array maximum(const array& a, const array& b);
array minimum(const array& a, const array& b);
/// Limits `a` to the bounds, of which at least one must be given.
array clip(const array& a, const OptionalArray& a_min, const OptionalArray& a_max);
/// `x` where `condition` is not zero, and otherwise `y`.
array where(const array& condition, const array& x, const array& y);
/// Replaces NaN and the infinities, which by default become the dtype's finite limits.
array nan_to_num(const array& a, double nan = 0, std::optional<double> posinf = std::nullopt,
                 std::optional<double> neginf = std::nullopt);

// Complex numbers are ordered by their real parts, and then by their imaginary parts.
array equal(const array& a, const array& b);
array not_equal(const array& a, const array& b);
array less(const array& a, const array& b);
array less_equal(const array& a, const array& b);
array greater(const array& a, const array& b);
array greater_equal(const array& a, const array& b);

array isnan(const array& a);
array isinf(const array& a);
array isposinf(const array& a);
array isneginf(const array& a);
array isfinite(const array& a);
/// Whether |a - b| <= atol + rtol * |b|. An infinity is close only to itself.
array isclose(const array& a, const array& b, double rtol = 1e-5, double atol = 1e-8,
              bool equal_nan = false);
/// One boolean: whether `isclose` holds everywhere.
array allclose(const array& a, const array& b, double rtol = 1e-5, double atol = 1e-8,
               bool equal_nan = false);
/// One boolean: whether the shapes and all the elements are equal.
array array_equal(const array& a, const array& b, bool equal_nan = false);

array logical_not(const array& a);
array logical_and(const array& a, const array& b);
array logical_or(const array& a, const array& b);
array logical_xor(const array& a, const array& b);

array bitwise_invert(const array& a);
array bitwise_and(const array& a, const array& b);
array bitwise_or(const array& a, const array& b);
array bitwise_xor(const array& a, const array& b);
/// A count that is negative, or at least the dtype's width, shifts every bit out.
array left_shift(const array& a, const array& b);
array right_shift(const array& a, const array& b);

/// A C++ scalar as an operand beside `other`. It takes that array's dtype, unless it is of a higher
/// kind (bool, integer, floating, complex): then it is int32, float32 or complex64.
template <Element T>
array weak_scalar(T value, const array& other) {
  const Dtype dtype = other.dtype();
  if (dtype_of<T> == complex64) return array(value);
  if (is_floating(dtype_of<T>)) return array(value, at_least_float(dtype));
  return array(value, is_integer(dtype_of<T>) && dtype == bool_ ? int32 : dtype);
}

inline array operator-(const array& a) { return negative(a); }
inline array operator~(const array& a) { return bitwise_invert(a); }

// Each operator takes two arrays, or an array and a weak scalar.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define BRAZEN_OPERATOR(symbol, function)                                                 \
  inline array operator symbol(const array& a, const array& b) { return function(a, b); } \
  template <Element T>                                                                    \
  array operator symbol(const array& a, T b) {                                            \
    return function(a, weak_scalar(b, a));                                                \
  }                                                                                       \
  template <Element T>                                                                    \
  array operator symbol(T a, const array& b) {                                            \
    return function(weak_scalar(a, b), b);                                                \
  }
// NOLINTEND(bugprone-macro-parentheses)
BRAZEN_OPERATOR(+, add)
BRAZEN_OPERATOR(-, subtract)
BRAZEN_OPERATOR(*, multiply)
BRAZEN_OPERATOR(/, divide)
BRAZEN_OPERATOR(%, remainder)
BRAZEN_OPERATOR(==, equal)
BRAZEN_OPERATOR(!=, not_equal)
BRAZEN_OPERATOR(<, less)
BRAZEN_OPERATOR(<=, less_equal)
BRAZEN_OPERATOR(>, greater)
BRAZEN_OPERATOR(>=, greater_equal)
BRAZEN_OPERATOR(&&, logical_and)
BRAZEN_OPERATOR(||, logical_or)
BRAZEN_OPERATOR(&, bitwise_and)
BRAZEN_OPERATOR(|, bitwise_or)
BRAZEN_OPERATOR(^, bitwise_xor)
BRAZEN_OPERATOR(<<, left_shift)
BRAZEN_OPERATOR(>>, right_shift)
#undef BRAZEN_OPERATOR

}  // namespace brazen
