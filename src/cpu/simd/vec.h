#pragma once

// Vectors as wide as the instruction set being compiled: BRAZEN_ISA is its namespace, and
// BRAZEN_LANES the floats in one register: 16 for AVX-512, 8 for AVX2, and 4 for both NEON, which
// defines BRAZEN_NEON, and the portable level, which uses no intrinsics.
//
// Code in this folder must not run before its table is chosen, so it has no dynamic initialisers.
// The compiler never fuses a multiply with an add by itself: ask for `fma`.

#include <bit>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <type_traits>
#include <utility>

#if BRAZEN_LANES > 4
#include <immintrin.h>
#elif defined(BRAZEN_NEON)
#include <arm_neon.h>
#else
#define BRAZEN_PORTABLE
#endif

#include "brazen/half.h"

#define BRAZEN_INLINE [[gnu::always_inline]] inline

namespace brazen::cpu::BRAZEN_ISA {

inline constexpr int kLanes = BRAZEN_LANES;
#if BRAZEN_LANES == 16 || defined(BRAZEN_NEON)
inline constexpr int kRegisters = 32;
#else
inline constexpr int kRegisters = 16;
#endif
/// Whether this level lacks a fused multiply-add, a byte shuffle and float16 conversions.
#ifdef BRAZEN_PORTABLE
inline constexpr bool kPortable = true;
#else
inline constexpr bool kPortable = false;
#endif

template <class T, int N>
struct VectorOf {
  typedef T type __attribute__((vector_size(N * sizeof(T))));  // NOLINT(modernize-use-using)
};
template <class T, int N = kLanes>
using Vec = typename VectorOf<T, N>::type;

using F32 = Vec<float>;
using I32 = Vec<int32_t>;
using U32 = Vec<uint32_t>;
using U16 = Vec<uint16_t>;

/// Reinterprets the bits. Unlike std::bit_cast, it leaves no function outside this namespace.
template <class To, class From>
BRAZEN_INLINE To as(From value) {
  return __builtin_bit_cast(To, value);
}

template <class V>
BRAZEN_INLINE V load(const void* source) {
  V value;
  std::memcpy(&value, source, sizeof(V));
  return value;
}

template <class V>
BRAZEN_INLINE void store(void* destination, V value) {
  std::memcpy(destination, &value, sizeof(V));
}

// Subtracting zero keeps every value, -0 included, so the compiler emits only a broadcast.
BRAZEN_INLINE F32 splat(float value) { return value - F32{}; }

BRAZEN_INLINE I32 lane_numbers() {
  constexpr int32_t kNumbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load<I32>(kNumbers);
}

/// a * b + c, rounded once where the processor can.
BRAZEN_INLINE F32 fma(F32 a, F32 b, F32 c) {
#if BRAZEN_LANES == 16
  return _mm512_fmadd_ps(a, b, c);
#elif BRAZEN_LANES == 8
  return _mm256_fmadd_ps(a, b, c);
#elif defined(BRAZEN_NEON)
  return as<F32>(vfmaq_f32(as<float32x4_t>(c), as<float32x4_t>(a), as<float32x4_t>(b)));
#else
  return a * b + c;
#endif
}

/// These give `b` if either is NaN.
BRAZEN_INLINE F32 max(F32 a, F32 b) {
#if BRAZEN_LANES == 16
  return _mm512_max_ps(a, b);
#elif BRAZEN_LANES == 8
  return _mm256_max_ps(a, b);
#else
  return a > b ? a : b;
#endif
}
BRAZEN_INLINE F32 min(F32 a, F32 b) {
#if BRAZEN_LANES == 16
  return _mm512_min_ps(a, b);
#elif BRAZEN_LANES == 8
  return _mm256_min_ps(a, b);
#else
  return a < b ? a : b;
#endif
}
BRAZEN_INLINE F32 abs(F32 a) { return as<F32>(as<U32>(a) & 0x7fffffffU); }

/// A shuffle stays in registers, where GCC takes a cast to two halves through the stack.
template <int kFirst, class V, int... kLane>
BRAZEN_INLINE auto lanes_from(V value, std::integer_sequence<int, kLane...> /*lanes*/) {
  return __builtin_shufflevector(value, value, (kFirst + kLane)...);
}

/// Folds the lanes pairwise with `combine`, which takes and gives vectors of any width.
template <class T, int N, class Combine>
BRAZEN_INLINE T fold(Vec<T, N> value, Combine combine) {
  if constexpr (N == 1) {
    return value[0];
  } else {
    constexpr auto kHalf = std::make_integer_sequence<int, N / 2>();
    return fold<T, N / 2>(combine(lanes_from<0>(value, kHalf), lanes_from<N / 2>(value, kHalf)),
                          combine);
  }
}
BRAZEN_INLINE float sum_lanes(F32 value) {
  return fold<float, kLanes>(value, [](auto a, auto b) { return a + b; });
}
/// The lanes must hold no NaN.
BRAZEN_INLINE float max_lanes(F32 value) {
  return fold<float, kLanes>(value, [](auto a, auto b) { return a > b ? a : b; });
}

BRAZEN_INLINE U32 zero_extend(U16 value) {
#if BRAZEN_LANES == 16
  return as<U32>(_mm512_cvtepu16_epi32(as<__m256i>(value)));
#elif BRAZEN_LANES == 8
  return as<U32>(_mm256_cvtepu16_epi32(as<__m128i>(value)));
#elif defined(BRAZEN_NEON)
  return as<U32>(vmovl_u16(as<uint16x4_t>(value)));
#else
  return __builtin_convertvector(value, U32);
#endif
}

/// Rounds to bfloat16's precision, ties to even.
BRAZEN_INLINE F32 round_to_bfloat16(F32 value) {
  const U32 bits = as<U32>(value);
  const U32 rounded = bits + 0x7fffU + ((bits >> 16) & 1U);
  return as<F32>((value == value ? rounded : bits | 0x400000U) & 0xffff0000U);
}

/// Loads one vector of float, bfloat16 or float16 as floats.
BRAZEN_INLINE F32 widen(const float* source) { return load<F32>(source); }
BRAZEN_INLINE F32 widen(const bfloat16_t* source) {
  return as<F32>(zero_extend(load<U16>(source)) << 16);
}
BRAZEN_INLINE F32 widen(const float16_t* source) {
#if BRAZEN_LANES == 16
  return _mm512_cvtph_ps(load<__m256i>(source));
#elif BRAZEN_LANES == 8
  return _mm256_cvtph_ps(load<__m128i>(source));
#elif defined(BRAZEN_NEON)
  return as<F32>(vcvt_f32_f16(load<float16x4_t>(source)));
#else
  return F32{source[0], source[1], source[2], source[3]};
#endif
}

/// Stores one vector of floats as float, bfloat16 or float16.
BRAZEN_INLINE void narrow(float* destination, F32 value) { store(destination, value); }
BRAZEN_INLINE void narrow(bfloat16_t* destination, F32 value) {
  const U32 bits = as<U32>(round_to_bfloat16(value)) >> 16;
#if BRAZEN_LANES == 16
  store(destination, _mm512_cvtepi32_epi16(as<__m512i>(bits)));
#elif BRAZEN_LANES == 8
  const auto wide = as<__m256i>(bits);
  store(destination,
        _mm_packus_epi32(_mm256_castsi256_si128(wide), _mm256_extracti128_si256(wide, 1)));
#else
  store(destination, __builtin_convertvector(bits, U16));
#endif
}
BRAZEN_INLINE void narrow(float16_t* destination, F32 value) {
#if BRAZEN_LANES == 16
  store(destination, _mm512_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC));
#elif BRAZEN_LANES == 8
  store(destination, _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC));
#elif defined(BRAZEN_NEON)
  store(destination, vcvt_f16_f32(as<float32x4_t>(value)));
#else
  for (int i = 0; i < kLanes; ++i) destination[i] = value[i];
#endif
}

/// Loads the first `count` (at most kLanes) elements, reading no others; the rest are `fill`.
template <class T>
BRAZEN_INLINE F32 widen_first(const T* source, int64_t count, float fill = 0) {
  T padded[kLanes] = {};
#if BRAZEN_LANES == 16
  const auto mask = static_cast<__mmask16>((1U << count) - 1);
  if constexpr (sizeof(T) == 4) {
    store(padded, _mm512_maskz_loadu_ps(mask, source));
  } else {
    store(padded, _mm256_maskz_loadu_epi16(mask, source));
  }
#else
  for (int64_t i = 0; i < count; ++i) padded[i] = source[i];
#endif
  return lane_numbers() < static_cast<int32_t>(count) ? widen(padded) : splat(fill);
}

/// Stores the first `count` (at most kLanes) elements, writing no others.
template <class T>
BRAZEN_INLINE void narrow_first(T* destination, int64_t count, F32 value) {
  T padded[kLanes];
  narrow(padded, value);
#if BRAZEN_LANES == 16
  const auto mask = static_cast<__mmask16>((1U << count) - 1);
  if constexpr (sizeof(T) == 4) {
    _mm512_mask_storeu_ps(destination, mask, load<__m512>(padded));
  } else {
    _mm256_mask_storeu_epi16(destination, mask, load<__m256i>(padded));
  }
#else
  for (int64_t i = 0; i < count; ++i) destination[i] = padded[i];
#endif
}

/// Converts a row between any two of float, bfloat16 and float16.
template <class From, class To>
BRAZEN_INLINE void convert_row(const From* source, To* destination, int64_t count) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) narrow(destination + i, widen(source + i));
  if (i < count) narrow_first(destination + i, count - i, widen_first(source + i, count - i));
}

/// e^x to about one unit in the last place, with infinities, NaN and subnormal results.
BRAZEN_INLINE F32 exp(F32 x) {
  // Past these bounds the result is 0 or infinity anyway. The operand order keeps a NaN.
  x = min(splat(89.0F), max(splat(-104.0F), x));
  // Adding 1.5 * 2^23 rounds to an integer, and leaves it in the low bits.
  constexpr float kRounder = 0x1.8p23F;
  const F32 shifted = fma(x, splat(0x1.715476p0F), splat(kRounder));
  const F32 n = shifted - kRounder;
  // ln 2 in two parts; the first is short enough for its product with n to be exact.
  const F32 r = fma(n, splat(-0x1.7f7d1cp-20F), fma(n, splat(-0x1.62e4p-1F), x));
  // For |r| <= ln(2) / 2 the series' next term, r^8 / 8!, is under 2^-27.
  F32 sum = splat(1.0F / 5040);
  for (const float term : {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F}) {
    sum = fma(sum, r, splat(term));
  }
#if BRAZEN_LANES == 16
  // A product that underflows takes a slow path in microcode, and masked scores are all like that.
  return _mm512_maskz_scalef_ps(_mm512_cmp_ps_mask(x, splat(-104.0F), _CMP_NEQ_UQ), sum, n);
#else
  // 2^n in two factors, since n itself can lie outside a float's exponents.
  const auto power = as<I32>(as<U32>(shifted) - as<uint32_t>(kRounder));
  const I32 half = power >> 1;
  sum = x == -104.0F ? F32{} : sum;
  return sum * as<F32>(as<U32>(half + 127) << 23) * as<F32>(as<U32>(power - half + 127) << 23);
#endif
}

}  // namespace brazen::cpu::BRAZEN_ISA
