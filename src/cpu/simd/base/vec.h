#pragma once

// Vectors as wide as the instruction set being compiled. BRAZEN_ISA is its namespace, BRAZEN_LANES
// the floats in one register, and cmake/instruction_sets.cmake defines a macro for each further
// feature, such as BRAZEN_VNNI or BRAZEN_NEON. The portable level uses no intrinsics.
//
// Code in simd/ must not run before its table is chosen, so it has no dynamic initialisers.
// The compiler never fuses a multiply with an add by itself: ask for `fma`.

#include <bit>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#if BRAZEN_LANES > 4
#include <immintrin.h>
#elif defined(BRAZEN_NEON)
#include <arm_neon.h>
#else
#define BRAZEN_PORTABLE
#endif

// The intrinsic of this name for a whole vector. It is defined only for AVX2 and AVX-512.
#if BRAZEN_LANES == 16
#define BRAZEN_AVX(name) _mm512_##name
#elif BRAZEN_LANES == 8
#define BRAZEN_AVX(name) _mm256_##name
#endif

#include "brazen/half.h"

#define BRAZEN_INLINE [[gnu::always_inline]] inline
#define BRAZEN_INLINE_LAMBDA __attribute__((always_inline))
// For loops over registers or over the codes of a block, whose every index must become a constant.
#define BRAZEN_UNROLL _Pragma("GCC unroll 64")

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
using F64 = Vec<double, kLanes / 2>;
using I32 = Vec<int32_t>;
using U32 = Vec<uint32_t>;
using U16 = Vec<uint16_t>;

inline constexpr float kInfinity = __builtin_inff();
/// Adding this rounds to an integer, and leaves it in the low bits.
inline constexpr float kRounder32 = 0x1.8p23F;
inline constexpr double kRounder64 = 0x1.8p52;

/// Reinterprets the bits. Unlike std::bit_cast, it leaves no function outside this namespace.
template <class To, class From>
BRAZEN_INLINE To as(From value) {
  return __builtin_bit_cast(To, value);
}
/// As the integer vector of its size that AVX's intrinsics take.
template <class V>
BRAZEN_INLINE auto native(V value) {
  return as<Vec<long long, sizeof(V) / 8>>(value);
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

/// The constant whose lane i is `of(i)`.
template <class V, class Of>
BRAZEN_INLINE V per_lane(Of /*of*/) {
  return []<int... kLane>(std::integer_sequence<int, kLane...>) BRAZEN_INLINE_LAMBDA {
    return V{Of{}(kLane)...};
  }(std::make_integer_sequence<int, kLanes>());
}
BRAZEN_INLINE I32 lane_numbers() {
  return per_lane<I32>([](int i) { return i; });
}

/// A vector of kCount lanes, in which lane i is lane `source(i)` of `a` and `b` together.
template <int kCount = kLanes, class V, class Source>
BRAZEN_INLINE auto shuffle(V a, V b, Source /*source*/) {
  return [&]<int... kLane>(std::integer_sequence<int, kLane...>) BRAZEN_INLINE_LAMBDA {
    return __builtin_shufflevector(a, b, Source{}(kLane)...);
  }(std::make_integer_sequence<int, kCount>());
}
/// Swaps neighbouring groups of kWidth lanes.
template <int kWidth, class V>
BRAZEN_INLINE V swap_lanes(V value) {
  return shuffle(value, value, [](int i) { return i ^ kWidth; });
}

/// a * b + c for F32 or F64, rounded once where the processor can.
template <class V>
BRAZEN_INLINE V fma(V a, V b, V c) {
#ifdef BRAZEN_AVX
  if constexpr (std::is_same_v<V, F32>) return BRAZEN_AVX(fmadd_ps)(a, b, c);
  if constexpr (std::is_same_v<V, F64>) return BRAZEN_AVX(fmadd_pd)(a, b, c);
#elif defined(BRAZEN_NEON)
  if constexpr (std::is_same_v<V, F32>) return vfmaq_f32(c, a, b);
  if constexpr (std::is_same_v<V, F64>) return vfmaq_f64(c, a, b);
#else
  return a * b + c;
#endif
}

// These give `b` if either is NaN.
#ifdef BRAZEN_AVX
BRAZEN_INLINE F32 max(F32 a, F32 b) { return BRAZEN_AVX(max_ps)(a, b); }
BRAZEN_INLINE F32 min(F32 a, F32 b) { return BRAZEN_AVX(min_ps)(a, b); }
#else
BRAZEN_INLINE F32 max(F32 a, F32 b) { return a > b ? a : b; }
BRAZEN_INLINE F32 min(F32 a, F32 b) { return a < b ? a : b; }
#endif
BRAZEN_INLINE F32 abs(F32 a) { return as<F32>(as<U32>(a) & 0x7fffffffU); }

inline constexpr auto kAdd = [](auto a, auto b) BRAZEN_INLINE_LAMBDA { return a + b; };
inline constexpr auto kLarger = [](auto a, auto b) BRAZEN_INLINE_LAMBDA { return a > b ? a : b; };

/// The low (0) or high (1) half. A shuffle stays in registers, where GCC takes a cast through the
/// stack.
template <int kIndex, class V>
BRAZEN_INLINE auto half_lanes(V value) {
  constexpr int kHalf = sizeof(V) / sizeof(value[0]) / 2;
  return shuffle<kHalf>(value, value, [](int i) { return kIndex * kHalf + i; });
}

/// Folds the lanes pairwise with `combine`, which takes and gives vectors of any width.
template <class V, class Combine>
BRAZEN_INLINE auto fold(V value, Combine combine) {
  if constexpr (sizeof(V) == sizeof(value[0])) {
    return value[0];
  } else {
    return fold(combine(half_lanes<0>(value), half_lanes<1>(value)), combine);
  }
}
BRAZEN_INLINE float sum_lanes(F32 value) { return fold(value, kAdd); }
/// The lanes must hold no NaN.
BRAZEN_INLINE float max_lanes(F32 value) { return fold(value, kLarger); }

/// Whether a comparison holds in some lane.
BRAZEN_INLINE bool any(I32 mask) {
#if BRAZEN_LANES == 16
  return _mm512_movepi32_mask(native(mask)) != 0;
#elif BRAZEN_LANES == 8
  return _mm256_movemask_ps(as<F32>(mask)) != 0;
#elif defined(BRAZEN_NEON)
  return vmaxvq_u32(as<uint32x4_t>(mask)) != 0;
#else
  return fold(mask, [](auto a, auto b) { return a | b; }) != 0;
#endif
}

/// In each group of 2 * kWidth lanes, swaps the second half of `a` with the first half of `b`.
template <int kWidth, class V>
BRAZEN_INLINE void exchange(V& a, V& b) {
  const V first = shuffle(a, b, [](int i) { return i & kWidth ? kLanes + i - kWidth : i; });
  b = shuffle(a, b, [](int i) { return i & kWidth ? kLanes + i : i + kWidth; });
  a = first;
}

template <int kWidth = kLanes / 2>
BRAZEN_INLINE void transpose_lanes(F32 (&rows)[kLanes]) {
  BRAZEN_UNROLL
  for (int i = 0; i < kLanes; ++i) {
    if ((i & kWidth) == 0) exchange<kWidth>(rows[i], rows[i | kWidth]);
  }
  if constexpr (kWidth > 1) transpose_lanes<kWidth / 2>(rows);
}

/// In each group of kCount lanes, lane i of the result is the fold of that group of `rows[i]`. It
/// overwrites `rows`.
template <int kCount = kLanes, class V, class Combine>
BRAZEN_INLINE V fold_each(V* rows, Combine combine) {
  BRAZEN_UNROLL
  for (int i = 0; i < kCount / 2; ++i) {
    exchange<kCount / 2>(rows[i], rows[i + kCount / 2]);
    rows[i] = combine(rows[i], rows[i + kCount / 2]);
  }
  if constexpr (kCount > 2) return fold_each<kCount / 2>(rows, combine);
  return rows[0];
}

/// Two vectors that hold consecutive elements, or the even and the odd ones among them.
template <class V>
struct Pair {
  V first, second;
};

/// Elements are kWidth lanes wide.
template <int kWidth = 1, class V>
BRAZEN_INLINE Pair<V> deinterleave(V a, V b) {
  return {shuffle(a, b, [](int i) { return i / kWidth * kWidth + i; }),
          shuffle(a, b, [](int i) { return i / kWidth * kWidth + i + kWidth; })};
}
BRAZEN_INLINE Pair<F32> interleave(F32 even, F32 odd) {
  return {shuffle(even, odd, [](int i) { return i % 2 * kLanes + i / 2; }),
          shuffle(even, odd, [](int i) { return i % 2 * kLanes + (kLanes + i) / 2; })};
}

/// The words are signed numbers.
BRAZEN_INLINE F32 to_float(U32 integers) { return __builtin_convertvector(as<I32>(integers), F32); }

BRAZEN_INLINE U32 zero_extend(U16 value) {
#ifdef BRAZEN_AVX
  return as<U32>(BRAZEN_AVX(cvtepu16_epi32)(native(value)));
#elif defined(BRAZEN_NEON)
  return as<U32>(vmovl_u16(as<uint16x4_t>(value)));
#else
  return __builtin_convertvector(value, U32);
#endif
}

/// The low half of each lane. On AVX2, the high half must be zero.
BRAZEN_INLINE U16 truncate(U32 value) {
#if BRAZEN_LANES == 16
  return as<U16>(_mm512_cvtepi32_epi16(native(value)));
#elif BRAZEN_LANES == 8
  return as<U16>(_mm_packus_epi32(_mm256_castsi256_si128(native(value)),
                                  _mm256_extracti128_si256(native(value), 1)));
#else
  return __builtin_convertvector(value, U16);
#endif
}

BRAZEN_INLINE F64 to_doubles(Vec<float, kLanes / 2> value) {
#ifdef BRAZEN_AVX
  return BRAZEN_AVX(cvtps_pd)(value);  // GCC 12 would convert in two halves.
#elif defined(BRAZEN_NEON)
  return as<F64>(vcvt_f64_f32(as<float32x2_t>(value)));
#else
  return __builtin_convertvector(value, F64);
#endif
}

/// Rounds to bfloat16's precision, ties to even.
BRAZEN_INLINE F32 round_to_bfloat16(F32 value) {
  const U32 bits = as<U32>(value);
  const U32 rounded = bits + 0x7fffU + ((bits >> 16) & 1U);
  return as<F32>((value == value ? rounded : bits | 0x400000U) & 0xffff0000U);
}

BRAZEN_INLINE F32 from_float16(U16 bits) {
#ifdef BRAZEN_AVX
  return BRAZEN_AVX(cvtph_ps)(native(bits));
#elif defined(BRAZEN_NEON)
  return as<F32>(vcvt_f32_f16(as<float16x4_t>(bits)));
#else
  float16_t halves[kLanes];
  store(halves, bits);
  return F32{halves[0], halves[1], halves[2], halves[3]};
#endif
}

/// Loads one vector of float, bfloat16 or float16 as floats.
BRAZEN_INLINE F32 widen(const float* source) { return load<F32>(source); }
BRAZEN_INLINE F32 widen(const bfloat16_t* source) {
  return as<F32>(zero_extend(load<U16>(source)) << 16);
}
BRAZEN_INLINE F32 widen(const float16_t* source) { return from_float16(load<U16>(source)); }

/// Stores one vector of floats as float, bfloat16 or float16.
BRAZEN_INLINE void narrow(float* destination, F32 value) { store(destination, value); }
BRAZEN_INLINE void narrow(bfloat16_t* destination, F32 value) {
  store(destination, truncate(as<U32>(round_to_bfloat16(value)) >> 16));
}
BRAZEN_INLINE void narrow(float16_t* destination, F32 value) {
#ifdef BRAZEN_AVX
  store(destination, BRAZEN_AVX(cvtps_ph)(value, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC));
#elif defined(BRAZEN_NEON)
  store(destination, vcvt_f16_f32(as<float32x4_t>(value)));
#else
  for (int i = 0; i < kLanes; ++i) destination[i] = value[i];
#endif
}

/// Rounds to T's precision.
template <class T>
BRAZEN_INLINE F32 rounded(F32 value) {
  if constexpr (std::is_same_v<T, bfloat16_t>) return round_to_bfloat16(value);
  T narrowed[kLanes];
  narrow(narrowed, value);
  return widen(narrowed);
}

}  // namespace brazen::cpu::BRAZEN_ISA
