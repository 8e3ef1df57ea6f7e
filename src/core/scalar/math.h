#pragma once

// The scalar functions of table.inc, for every back end: `scalar::row::NAME::value(a, b, c)`.
//
// T is float, double, Complex, or a 32- or 64-bit integer; narrower dtypes are widened first, and
// booleans are the integers 0 and 1. A compiler without the standard library, such as NVRTC, can
// use this file if BRAZEN_SCALAR_INLINE, `Complex` and the namespace `math` are defined before it.

#ifndef BRAZEN_SCALAR_INLINE
#include <cmath>
#include <complex>

#define BRAZEN_SCALAR_INLINE [[gnu::always_inline]] inline
namespace brazen::scalar {
using Complex = std::complex<float>;
namespace math = std;
}  // namespace brazen::scalar
#endif

namespace brazen::scalar {

template <class T, class U>
inline constexpr bool kSame = false;
template <class T>
inline constexpr bool kSame<T, T> = true;

template <class T>
concept Floating = kSame<T, float> || kSame<T, double>;
template <class T>
concept Integer = !Floating<T> && !kSame<T, Complex>;

template <class T>
BRAZEN_SCALAR_INLINE bool is_nan(T a) {
  return a != a;  // NOLINT(misc-redundant-expression)
}

template <class T>
BRAZEN_SCALAR_INLINE bool is_infinite(T a) {
  if constexpr (Integer<T>) {
    return false;
  } else if constexpr (Floating<T>) {
    return math::isinf(a);
  } else {
    return math::isinf(a.real()) || math::isinf(a.imag());
  }
}

template <class T>
BRAZEN_SCALAR_INLINE bool is_negative(T a) {
  if constexpr (T(-1) < T(0)) return a < 0;
  return false;
}

/// An integer as unsigned, so that overflow is defined. Other types stay as they are.
template <class T>
BRAZEN_SCALAR_INLINE auto wrapping(T a) {
  if constexpr (!Integer<T>) {
    return a;
  } else if constexpr (sizeof(T) == 4) {
    return static_cast<unsigned>(a);
  } else {
    return static_cast<unsigned long long>(a);
  }
}

template <class T>
BRAZEN_SCALAR_INLINE T times(T a, T b) {
  if constexpr (kSame<T, Complex>) {
    // The library's product tests for NaN and calls a slow routine, which stops vectorisation.
    return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
  } else {
    return wrapping(a) * wrapping(b);
  }
}

template <class T>
BRAZEN_SCALAR_INLINE T product_or_zero(T a, T b) {
  const T product = times(a, b);
  return (is_nan(product) & ((a == T(0)) | (b == T(0)))) != 0 ? T(0) : product;
}

/// As `product_or_zero` with the reciprocal of b.
template <class T>
BRAZEN_SCALAR_INLINE T ratio_or_zero(T a, T b) {
  const T ratio = a / b;
  return (is_nan(ratio) & ((a == T(0)) | is_infinite(b))) != 0 ? T(0) : ratio;
}

/// Complex numbers are ordered by their real parts, and then by their imaginary parts.
template <class T>
BRAZEN_SCALAR_INLINE bool precedes(T a, T b) {
  if constexpr (kSame<T, Complex>) {
    return a.real() < b.real() || (a.real() == b.real() && a.imag() < b.imag());
  } else {
    return a < b;
  }
}
template <class T>
BRAZEN_SCALAR_INLINE bool precedes_or_equals(T a, T b) {
  if constexpr (kSame<T, Complex>) {
    return precedes(a, b) || a == b;
  } else {
    return a <= b;
  }
}

template <class T>
BRAZEN_SCALAR_INLINE T larger(T a, T b) {
  if constexpr (kSame<T, Complex>) a = is_nan(b) ? b : a;
  const T result = precedes(b, a) ? a : b;
  return is_nan(a) ? a : result;
}
template <class T>
BRAZEN_SCALAR_INLINE T smaller(T a, T b) {
  if constexpr (kSame<T, Complex>) a = is_nan(b) ? b : a;
  const T result = precedes(a, b) ? a : b;
  return is_nan(a) ? a : result;
}

/// Division by zero gives 0, and the lowest integer divided by -1 wraps.
template <Integer T>
BRAZEN_SCALAR_INLINE T floor_quotient(T a, T b) {
  if (b == 0) return 0;
  if (is_negative(b) && b == T(-1)) return -wrapping(a);
  return a / b - (a % b != 0 && is_negative(a) != is_negative(b));
}

/// The floor of the exact quotient. The rounded one may have reached the next whole number.
template <Floating T>
BRAZEN_SCALAR_INLINE T floor_quotient(T a, T b) {
  if (b == 0) return a / b;
  const T rest = math::fmod(a, b);
  const T nearly = (a - rest) / b - (rest != 0 && is_negative(rest) != is_negative(b) ? 1 : 0);
  if (nearly == 0) return math::copysign(T(0), a / b);
  const T whole = math::floor(nearly);
  return nearly - whole > T(0.5) ? whole + 1 : whole;
}

template <class T>
BRAZEN_SCALAR_INLINE T floor_remainder(T a, T b) {
  if constexpr (Integer<T>) {
    return wrapping(a) - wrapping(times(floor_quotient(a, b), b));
  } else {
    const T rest = math::fmod(a, b);
    if (rest == 0) return math::copysign(rest, b);
    return is_negative(rest) != is_negative(b) ? rest + b : rest;
  }
}

template <class T>
BRAZEN_SCALAR_INLINE T raised(T base, T exponent) {
  if constexpr (Integer<T>) {
    if (is_negative(exponent))
      return base == 1 || base == T(-1) ? (exponent % 2 != 0 ? base : 1) : 0;
    T result = 1;
    for (; exponent > 0; exponent /= 2, base = times(base, base)) {
      if (exponent % 2 != 0) result = times(result, base);
    }
    return result;
  } else {
    // The complex power goes through log(base), which makes 0 ** 0 NaN.
    return exponent == T(0) ? T(1) : math::pow(base, exponent);
  }
}

template <class T>
BRAZEN_SCALAR_INLINE auto magnitude(T a) {
  if constexpr (Integer<T>) {
    return static_cast<T>(is_negative(a) ? -wrapping(a) : wrapping(a));
  } else {
    return math::abs(a);
  }
}

template <class T>
BRAZEN_SCALAR_INLINE T direction(T a) {
  if constexpr (kSame<T, Complex>) {
    return a == T(0) ? a : a / math::abs(a);
  } else {
    return a > 0 ? T(1) : is_negative(a) ? T(-1) : T(0);
  }
}

template <class T>
BRAZEN_SCALAR_INLINE auto imaginary_part(T a) {
  if constexpr (kSame<T, Complex>) {
    return a.imag();
  } else {
    return T(0);
  }
}

template <class T>
BRAZEN_SCALAR_INLINE T round_down(T a) {
  if constexpr (Floating<T>) return math::floor(a);
  return a;
}
template <class T>
BRAZEN_SCALAR_INLINE T round_up(T a) {
  if constexpr (Floating<T>) return math::ceil(a);
  return a;
}
template <class T>
BRAZEN_SCALAR_INLINE T round_inwards(T a) {
  if constexpr (Floating<T>) return math::trunc(a);
  return a;
}
template <class T>
BRAZEN_SCALAR_INLINE T round_to_even(T a) {
  if constexpr (Floating<T>) {
    return math::rint(a);
  } else {
    return {math::rint(a.real()), math::rint(a.imag())};
  }
}

template <class T>
BRAZEN_SCALAR_INLINE T log_base_2(T a) {
  if constexpr (Floating<T>) {
    return math::log2(a);
  } else {
    return math::log(a) / math::log(2.0F);
  }
}

template <class T>
BRAZEN_SCALAR_INLINE T log_one_plus(T a) {
  if constexpr (Floating<T>) {
    return math::log1p(a);
  } else {
    if (math::abs(a) >= 0.5F) return math::log(a + 1.0F);
    // |1 + a|^2 - 1, expanded so that the ones cancel exactly.
    const double excess = a.real() * (2.0 + a.real()) + double{a.imag()} * a.imag();
    return T(math::log1p(excess) / 2, math::atan2(a.imag(), a.real() + 1));
  }
}

template <class T>
BRAZEN_SCALAR_INLINE T log_add_exp(T a, T b) {
  const T high = larger(a, b);
  const T low = smaller(a, b);
  if (is_infinite(math::real(high)) || is_infinite(math::real(low))) return high + T(0);
  return high + log_one_plus(math::exp(low - high));
}

template <Floating T>
BRAZEN_SCALAR_INLINE T logistic(T a) {
  const T small = math::exp(-math::abs(a));
  return (a < 0 ? small : T(1)) / (1 + small);
}

// The power of two at or below `size`, within bounds. They are far enough out that the square of
// any number of that size, divided by the result, is normal and can be summed, and near enough
// that a cotangent can be multiplied by the result.
BRAZEN_SCALAR_INLINE float unit_below(float size) {
  const float bounded = size < 0x1p88F ? larger(size, 0x1p-88F) : 0x1p88F;
  return __builtin_bit_cast(float, __builtin_bit_cast(unsigned, bounded) >> 23 << 23);
}
BRAZEN_SCALAR_INLINE double unit_below(double size) {
  const double bounded = size < 0x1p704 ? larger(size, 0x1p-704) : 0x1p704;
  return __builtin_bit_cast(double, __builtin_bit_cast(unsigned long long, bounded) >> 52 << 52);
}

BRAZEN_SCALAR_INLINE double inverse_erf(double a) {
  constexpr double kPi = 3.141592653589793;
  const double target = math::abs(a);
  if (!(target < 1)) return math::atanh(a);  // It has the same poles, and NaN beyond them.
  // Winitzki's approximation is within 0.2%, and each of Halley's steps triples the good digits.
  constexpr double kShape = 0.147;
  const double tail = -math::log1p(-target) - math::log1p(target);
  const double middle = 2 / (kPi * kShape) - tail / 2;
  double x = target < 0.01 ? target * math::sqrt(kPi) / 2
                           : math::sqrt(math::sqrt(middle * middle + tail / kShape) - middle);
  for (int step = 0; step < 3; ++step) {
    const double error = target < 0.5 ? math::erf(x) - target : (1 - target) - math::erfc(x);
    x -= error / (2 / math::sqrt(kPi) * math::exp(-x * x) + x * error);
  }
  return math::copysign(x, a);
}

template <Integer T>
BRAZEN_SCALAR_INLINE T shifted_left(T a, T count) {
  return wrapping(count) < 8 * sizeof(T) ? wrapping(a) << count : 0;
}
template <Integer T>
BRAZEN_SCALAR_INLINE T shifted_right(T a, T count) {
  return wrapping(count) < 8 * sizeof(T) ? a >> count : is_negative(a) ? T(-1) : T(0);
}

// E4M3 has a sign, four bits of exponent biased by 7, and three of fraction. It has no infinity,
// and 0x7f is NaN.
inline constexpr unsigned kE4m3Rebias = (127 - 7) << 3;

BRAZEN_SCALAR_INLINE int encode_e4m3(float a) {
  const float size = smaller(math::abs(a), 448.0F);
  const auto bits = __builtin_bit_cast(unsigned, size);
  const unsigned normal = ((bits + 0x7ffffU + ((bits >> 20) & 1U)) >> 20) - kE4m3Rebias;
  // The last place of 2^14 is worth 2^-9, a subnormal's step, so the addition does the rounding.
  const unsigned subnormal = __builtin_bit_cast(unsigned, size + 0x1p14F) & 0xfU;
  const unsigned code = is_nan(a) ? 0x7fU : size < 0x1p-6F ? subnormal : normal;
  return static_cast<int>(((__builtin_bit_cast(unsigned, a) >> 24) & 0x80U) | code);
}

BRAZEN_SCALAR_INLINE float decode_e4m3(int byte) {
  const int code = byte & 0x7f;
  const unsigned normal = code == 0x7f ? 0x7fc00000U : (code + kE4m3Rebias) << 20;
  const float size =
      code < 8 ? static_cast<float>(code) * 0x1p-9F : __builtin_bit_cast(float, normal);
  return (byte & 0x80) != 0 ? -size : size;
}

namespace row {
// Operands that a function lacks are ignored. Only in `where` is First not T.
#define BRAZEN_SCALAR(name, arity, rule, builder, doc, expression, ...)                           \
  struct name {                                                                                   \
    template <class First, class T>                                                               \
    BRAZEN_SCALAR_INLINE static auto value(First a, [[maybe_unused]] T b, [[maybe_unused]] T c) { \
      return expression;                                                                          \
    }                                                                                             \
  };
#include "core/scalar/table.inc"
#undef BRAZEN_SCALAR
}  // namespace row

}  // namespace brazen::scalar
