#pragma once

// Float32 functions on vectors, within a few units in the last place, with the C library's special
// values. A lane's result never depends on its neighbours.
//
// Unless a comment says otherwise, a polynomial is the minimax fit over the stated range, weighted
// to give the relative error of the function's result.

#include "cpu/simd/base/rows.h"

namespace brazen::cpu::BRAZEN_ISA {

inline constexpr float kLn2 = 0x1.62e43p-1F;
inline constexpr float kLog2e = 0x1.715476p0F;

/// Takes the coefficients from the highest power down.
template <class V, class T, class... Rest>
BRAZEN_INLINE V polynomial(V x, T highest, Rest... rest) {
  V sum = highest - V{};
  ((sum = fma(sum, x, rest - V{})), ...);
  return sum;
}

/// Flips the sign of `value` where the top bit of `sign` is set.
template <class V>
BRAZEN_INLINE F32 flip_sign(F32 value, V sign) {
  return as<F32>(as<U32>(value) ^ (as<U32>(sign) & 0x80000000U));
}

/// Computes the lanes that a vector routine does not cover with `function(lane)`.
template <class Function>
BRAZEN_INLINE F32 except(F32 result, I32 rare, Function function) {
  if (any(rare)) [[unlikely]] {
#pragma GCC unroll 1
    for (int lane = 0; lane < kLanes; ++lane) {
      if (rare[lane] != 0) result[lane] = function(lane);
    }
  }
  return result;
}

/// Applies a function of doubles, and rounds once.
template <class Function, class... Operands>
BRAZEN_INLINE F32 in_doubles(Function function, Operands... x) {
  // GCC 12 would take a vector that is wider than a register through memory.
  const F64 low = function(to_doubles(half_lanes<0>(x))...);
  const F64 high = function(to_doubles(half_lanes<1>(x))...);
#if BRAZEN_LANES == 16
  return _mm512_insertf32x8(_mm512_castps256_ps512(_mm512_cvtpd_ps(low)), _mm512_cvtpd_ps(high), 1);
#elif BRAZEN_LANES == 8
  return _mm256_set_m128(_mm256_cvtpd_ps(high), _mm256_cvtpd_ps(low));
#else
  return __builtin_convertvector(as<Vec<double> >(Pair<F64>{low, high}), F32);
#endif
}

/// x as n ln 2 + r, for a whole n and |r| <= ln(2) / 2. `shifted` is n + kRounder32.
struct Octaves {
  F32 shifted, n, r;
};
BRAZEN_INLINE Octaves octaves_of(F32 x) {
  const F32 shifted = fma(x, splat(kLog2e), splat(kRounder32));
  const F32 n = shifted - kRounder32;
  // ln 2 in two parts; the first is short enough for its product with n to be exact.
  return {shifted, n, fma(n, splat(-0x1.7f7d1cp-20F), fma(n, splat(-0x1.62e4p-1F), x))};
}

/// e^x to about one unit in the last place, with infinities, NaN and subnormal results.
BRAZEN_INLINE F32 exp(F32 x) {
  // Past these bounds the result is 0 or infinity anyway. The operand order keeps a NaN.
  x = min(splat(89.0F), max(splat(-104.0F), x));
  const auto [shifted, n, r] = octaves_of(x);
  // The series' next term, r^8 / 8!, is under 2^-27.
  F32 sum =
      polynomial(r, 1.0F / 5040, 1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F);
#if BRAZEN_LANES == 16
  // A product that underflows takes a slow path in microcode, and masked scores are all like that.
  return _mm512_maskz_scalef_ps(_mm512_cmp_ps_mask(x, splat(-104.0F), _CMP_NEQ_UQ), sum, n);
#else
  // 2^n in two factors, since n itself can lie outside a float's exponents.
  const auto power = as<I32>(as<U32>(shifted) - as<uint32_t>(kRounder32));
  const I32 half = power >> 1;
  sum = x == -104.0F ? F32{} : sum;
  return sum * as<F32>(as<U32>(half + 127) << 23) * as<F32>(as<U32>(power - half + 127) << 23);
#endif
}

/// A positive, finite number as 2^exponent * (1 + fraction), with 1 + fraction in [√½, √2).
struct Binade {
  F32 exponent, fraction;
};
BRAZEN_INLINE Binade binade_of(F32 x) {
  constexpr uint32_t kRootHalf = 0x3f3504f3;
  const I32 is_subnormal = x < 0x1p-126F;
  const U32 bits = as<U32>(is_subnormal ? x * 0x1p23F : x) - kRootHalf;
  return {__builtin_convertvector((as<I32>(bits) >> 23) - (is_subnormal & 23), F32),
          as<F32>((bits & 0x7fffffU) + kRootHalf) - 1.0F};
}

/// Completes a logarithm that is right for positive, finite `x`.
BRAZEN_INLINE F32 with_log_limits(F32 result, F32 x) {
  const F32 at_edge = x == 0.0F ? splat(-kInfinity) : splat(__builtin_nanf(""));
  return x > 0.0F ? (x == kInfinity ? x : result) : at_edge;
}

/// log(x) + addend, for positive, finite `x` and an addend of about its last place.
BRAZEN_INLINE F32 log_plus(F32 x, F32 addend) {
  const auto [exponent, f] = binade_of(x);
  // (log(1 + f) - f) / f^2 on [√½ - 1, √2 - 1], to 2^-25.
  const F32 curve = polynomial(f, 0.089794345F, -0.14426842F, 0.148837F, -0.16551794F, 0.19963476F,
                               -0.25002584F, 0.33333933F, -0.49999982F);
  return fma(exponent, splat(kLn2), fma(f * f, curve, addend) + f);
}

BRAZEN_INLINE F32 log(F32 x) { return with_log_limits(log_plus(x, F32{}), x); }

BRAZEN_INLINE F32 log1p(F32 x) {
  // What the sum rounds away comes back, to first order.
  const F32 sum = x + 1.0F;
  return sum == 1.0F ? x : with_log_limits(log_plus(sum, (x - (sum - 1.0F)) / sum), sum);
}

/// log2(2^exponent * (1 + fraction)) to 2^-39, by the series of atanh.
BRAZEN_INLINE F64 wide_log2(F64 exponent, F64 fraction) {
  constexpr double kScale = 2 / 0.6931471805599453;
  const F64 s = fraction / (fraction + 2.0);
  const F64 series = polynomial(s * s, kScale / 13, kScale / 11, kScale / 9, kScale / 7, kScale / 5,
                                kScale / 3, kScale);
  return fma(s, series, exponent);
}

// These two go through doubles so that the logarithm of an exact power is a whole number.
BRAZEN_INLINE F32 log2(F32 x) {
  const auto [exponent, fraction] = binade_of(x);
  return with_log_limits(in_doubles(wide_log2, exponent, fraction), x);
}
BRAZEN_INLINE F32 log10(F32 x) {
  const auto [exponent, fraction] = binade_of(x);
  const auto scaled = [](F64 e, F64 f) { return wide_log2(e, f) * 0.30102999566398120; };
  return with_log_limits(in_doubles(scaled, exponent, fraction), x);
}

/// e^x - 1 for x in [-20, 89], short of the sign of zero and the last place of subnormals.
BRAZEN_INLINE F32 bounded_expm1(F32 x) {
  const auto [shifted, n, r] = octaves_of(x);
  // (e^r - 1 - r) / r^2 for |r| <= ln(2) / 2, to 2^-26.
  const F32 curve = polynomial(r, 0.0013946445F, 0.008366583F, 0.04166628F, 0.16666543F, 0.5F);
  // Half of 2^n, which itself may be past the largest float.
  const auto half = as<F32>((as<U32>(shifted) + 126U) << 23);
  return fma(half, fma(r * r, curve, r), half - 0.5F) * 2.0F;
}

/// Below this, a function that passes through the origin with slope 1 rounds to its argument.
inline constexpr float kLinear = 0x1p-25F;

BRAZEN_INLINE F32 expm1(F32 x) {
  // Past these bounds the result is -1 or infinity anyway. The operand order keeps a NaN.
  return abs(x) < kLinear ? x : bounded_expm1(min(splat(89.0F), max(splat(-20.0F), x)));
}

BRAZEN_INLINE F32 tanh(F32 x) {
  // tanh(10) rounds to 1.
  const F32 grown = bounded_expm1(min(splat(10.0F), abs(x)) * 2.0F);
  return flip_sign(grown / (grown + 2.0F), x);
}

/// Past this, e^x overflows although half of it may not.
inline constexpr float kLargestExponent = 88.0F;

BRAZEN_INLINE F32 sinh(F32 x) {
  const F32 grown = bounded_expm1(abs(x));
  const F32 result = flip_sign((grown + grown / (grown + 1.0F)) * 0.5F, x);
  return except(abs(x) < kLinear ? x : result, abs(x) > kLargestExponent,
                [&](int i) { return __builtin_sinhf(x[i]); });
}

BRAZEN_INLINE F32 cosh(F32 x) {
  const F32 grown = exp(abs(x));
  return except((grown + 1.0F / grown) * 0.5F, abs(x) > kLargestExponent,
                [&](int i) { return __builtin_coshf(x[i]); });
}

BRAZEN_INLINE F32 sigmoid(F32 x) {
  const F32 small = exp(-abs(x));
  return (x < 0.0F ? small : splat(1.0F)) / (small + 1.0F);
}

BRAZEN_INLINE F32 logaddexp(F32 a, F32 b) {
  // Equal infinities have no difference.
  const F32 gap = a == b ? F32{} : abs(a - b);
  return max(a, b) + log1p(exp(-gap));
}

BRAZEN_INLINE F32 erf(F32 x) {
  // erf(x) / x - 1 in x^2, on [0, 1], to 2^-29.
  const F32 near = polynomial(x * x, 7.853858e-05F, -0.00080101925F, 0.0051883277F, -0.026853811F,
                              0.112835854F, -0.37612626F, 0.12837917F);
  // log(erfc(1 + t)) on [0, 3], to 2^-25. erf(4) rounds to 1.
  const F32 far = polynomial(min(splat(4.0F), abs(x)) - 1.0F, -0.0011504241F, 0.009026014F,
                             -0.041025918F, -0.84322697F, -2.6389585F, -1.8496056F);
  return abs(x) < 1.0F ? fma(x, near, x) : flip_sign(1.0F - exp(far), x);
}

BRAZEN_INLINE F32 erfinv(F32 x) {
  // After Giles, "Approximating the erfinv function": erfinv(x) / x is smooth in w = -log(1 - x^2).
  const F32 w = -log((1.0F - x) * (1.0F + x));
  // On [0, 5], to 2^-27.
  F32 ratio = polynomial(w - 2.5F, -8.791057e-09F, 2.3232644e-08F, 4.6617066e-07F, -3.4627049e-06F,
                         -4.9633477e-06F, 0.00021834444F, -0.0012527419F, -0.004177387F,
                         0.24664028F, 1.5014094F);
  if (any(w > 5.0F)) {
    F32 root;
    for (int lane = 0; lane < kLanes; ++lane) root[lane] = __builtin_sqrtf(w[lane]);
    // On [5, 16], which reaches the last float before 1, to 2^-24.
    const F32 far =
        polynomial(root - 3.0F, -0.00020497531F, 0.0001043111F, 0.0013558919F, -0.0036770022F,
                   0.0057364753F, -0.007621414F, 0.009439356F, 1.001674F, 2.8329768F);
    ratio = w > 5.0F ? (w == kInfinity ? w : far) : ratio;
  }
  return x * ratio;
}

/// The cosine of an angle up to a little over π/4, from its square.
BRAZEN_INLINE F32 cosine_series(F32 square) {
  return polynomial(square, -1.0F / 3628800, 1.0F / 40320, -1.0F / 720, 1.0F / 24, -0.5F, 1.0F);
}

/// An angle as whole quarter turns, and the sine and cosine of the rest.
struct Turn {
  /// Past this the count of quarter turns needs more bits than a float's sum keeps.
  static constexpr float kLimit = 0x1p20F;

  BRAZEN_INLINE static Turn of(F32 x) {
    const F32 shifted = fma(x, splat(0.63661977F), splat(kRounder32));
    // π/2 in two parts; the first is short enough for its product with n to be exact.
    const auto reduce = [](F64 angle, F64 n) {
      return fma(n, -0x1.10b4611a62633p-30 - F64{}, fma(n, -0x1.921fb54p0 - F64{}, angle));
    };
    const F32 r = in_doubles(reduce, x, shifted - kRounder32);
    const F32 s = r * r;
    // Taylor series, since the rounding of a large x can leave |r| a little over π/4. Their next
    // terms are under 2^-26.
    const F32 sine =
        fma(r * s, polynomial(s, 1.0F / 362880, -1.0F / 5040, 1.0F / 120, -1.0F / 6), r);
    return {as<U32>(shifted), x == 0.0F ? x : sine, cosine_series(s)};
  }

  /// Each quarter turn takes (cosine, sine) to (-sine, cosine).
  BRAZEN_INLINE F32 sine_after(uint32_t more_quarters) const {
    const U32 total = quarters + more_quarters;
    return flip_sign((total & 1U) != 0 ? cosine : sine, total << 30);
  }

  U32 quarters;
  F32 sine, cosine;
};

BRAZEN_INLINE F32 sin(F32 x) {
  return except(Turn::of(x).sine_after(0), abs(x) > Turn::kLimit,
                [&](int i) { return __builtin_sinf(x[i]); });
}
BRAZEN_INLINE F32 cos(F32 x) {
  return except(Turn::of(x).sine_after(1), abs(x) > Turn::kLimit,
                [&](int i) { return __builtin_cosf(x[i]); });
}
BRAZEN_INLINE F32 tan(F32 x) {
  const Turn turn = Turn::of(x);
  return except(turn.sine_after(0) / turn.sine_after(1), abs(x) > Turn::kLimit,
                [&](int i) { return __builtin_tanf(x[i]); });
}

/// (2^exponent * (1 + fraction))^b, close enough that exact powers round to themselves.
BRAZEN_INLINE F64 wide_power(F64 exponent, F64 fraction, F64 b) {
  // Past this bound the result is 0 or infinity as a float anyway.
  constexpr F64 kBound = 160.0 - F64{};
  F64 t = b * wide_log2(exponent, fraction);
  t = t > kBound ? kBound : t;
  t = t < -kBound ? -kBound : t;
  const F64 shifted = t + kRounder64;
  const F64 r = (t - (shifted - kRounder64)) * 0.6931471805599453;
  // The series' next term is under 2^-32.
  const F64 series = polynomial(r, 1.0 / 40320, 1.0 / 5040, 1.0 / 720, 1.0 / 120, 1.0 / 24, 1.0 / 6,
                                0.5, 1.0, 1.0);
  using U64 = Vec<uint64_t, kLanes / 2>;
  return series * as<F64>((as<U64>(shifted) + 1023U) << 52);
}

BRAZEN_INLINE F32 power(F32 a, F32 b) {
  // Losses and activations write their squares and cubes as powers.
  const I32 is_general = (b != 2.0F) & (b != 3.0F);
  const F32 product = a * a * (b == 2.0F ? splat(1.0F) : a);
  if (!any(is_general)) return product;

  const auto [exponent, fraction] = binade_of(abs(a));
  F32 result = in_doubles(wide_power, exponent, fraction, b);
  const F32 shifted = b + kRounder32;
  const F32 of_negative = shifted - kRounder32 == b ? flip_sign(result, as<U32>(shifted) << 31)
                                                    : splat(__builtin_nanf(""));
  result = a < 0.0F ? of_negative : result;
  const I32 is_covered = (a != 0.0F) & (abs(a) < kInfinity) & (abs(b) < 0x1p22F);
  return except(is_general ? result : product, is_general & ~is_covered,
                [&](int i) { return __builtin_powf(a[i], b[i]); });
}

}  // namespace brazen::cpu::BRAZEN_ISA
