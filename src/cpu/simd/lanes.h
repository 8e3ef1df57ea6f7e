#pragma once

// Moves data between lanes, and walks rows of any float type a vector at a time.

#include <utility>

#include "brazen/dtype.h"
#include "cpu/simd/vec.h"

#define BRAZEN_UNROLL _Pragma("GCC unroll 16")
#define BRAZEN_INLINE_LAMBDA __attribute__((always_inline))

namespace brazen::cpu::BRAZEN_ISA {

/// Calls the template lambda `visitor` with the type of float32, float16 or bfloat16.
template <class Visitor>
BRAZEN_INLINE decltype(auto) visit_float(Dtype dtype, Visitor&& visitor) {
  if (dtype == bfloat16) return visitor.template operator()<bfloat16_t>();
  if (dtype == float16) return visitor.template operator()<float16_t>();
  return visitor.template operator()<float>();
}

BRAZEN_INLINE int64_t at_most(int64_t value, int64_t limit) {
  return value < limit ? value : limit;
}

/// Loads and stores the vector that starts at one position of any row. A partial one is the row's
/// last, of `count` elements.
template <bool kPartial>
struct Cursor {
  int64_t at, count;

  template <class T>
  BRAZEN_INLINE F32 get(const T* row, float fill = 0) const {
    return kPartial ? widen_first(row + at, count, fill) : widen(row + at);
  }
  template <class T>
  BRAZEN_INLINE void put(T* row, F32 value) const {
    kPartial ? narrow_first(row + at, count, value) : narrow(row + at, value);
  }
};

/// Calls `body` with a Cursor for each vector of a row.
template <class Body>
BRAZEN_INLINE void for_each_vector(int64_t length, Body body) {
  int64_t at = 0;
  for (; at + kLanes <= length; at += kLanes) body(Cursor<false>{at, kLanes});
  if (at < length) body(Cursor<true>{at, length - at});
}

/// In each run of 2 * kWidth lanes, swaps the second half of `a` with the first half of `b`.
template <int kWidth>
BRAZEN_INLINE void exchange(F32& a, F32& b) {
  [&]<int... kLane>(std::integer_sequence<int, kLane...>) BRAZEN_INLINE_LAMBDA {
    const F32 first =
        __builtin_shufflevector(a, b, (kLane & kWidth ? kLanes + kLane - kWidth : kLane)...);
    b = __builtin_shufflevector(a, b, (kLane & kWidth ? kLanes + kLane : kLane + kWidth)...);
    a = first;
  }(std::make_integer_sequence<int, kLanes>{});
}

template <int kWidth = kLanes / 2>
BRAZEN_INLINE void transpose_lanes(F32 (&rows)[kLanes]) {
  BRAZEN_UNROLL
  for (int i = 0; i < kLanes; ++i) {
    if ((i & kWidth) == 0) exchange<kWidth>(rows[i], rows[i | kWidth]);
  }
  if constexpr (kWidth > 1) transpose_lanes<kWidth / 2>(rows);
}

/// Lane i of the result is the sum of the lanes of `rows[i]`. It overwrites `rows`.
template <int kWidth = kLanes / 2>
BRAZEN_INLINE F32 sum_each(F32 (&rows)[kLanes]) {
  BRAZEN_UNROLL
  for (int i = 0; i < kWidth; ++i) {
    exchange<kWidth>(rows[i], rows[i + kWidth]);
    rows[i] += rows[i + kWidth];
  }
  if constexpr (kWidth > 1) return sum_each<kWidth / 2>(rows);
  return rows[0];
}

/// Swaps each even lane with the next.
BRAZEN_INLINE F32 swap_neighbours(F32 value) {
  return [&]<int... kLane>(std::integer_sequence<int, kLane...>) BRAZEN_INLINE_LAMBDA {
    return __builtin_shufflevector(value, value, (kLane ^ 1)...);
  }(std::make_integer_sequence<int, kLanes>{});
}

/// Two vectors that hold consecutive elements, or the even and the odd ones among them.
struct VectorPair {
  F32 first, second;
};

BRAZEN_INLINE VectorPair deinterleave(F32 a, F32 b) {
  return [&]<int... kLane>(std::integer_sequence<int, kLane...>) BRAZEN_INLINE_LAMBDA {
    return VectorPair{__builtin_shufflevector(a, b, (2 * kLane)...),
                      __builtin_shufflevector(a, b, (2 * kLane + 1)...)};
  }(std::make_integer_sequence<int, kLanes>{});
}

BRAZEN_INLINE VectorPair interleave(F32 even, F32 odd) {
  return [&]<int... kLane>(std::integer_sequence<int, kLane...>) BRAZEN_INLINE_LAMBDA {
    return VectorPair{
        __builtin_shufflevector(even, odd, (kLane % 2 * kLanes + kLane / 2)...),
        __builtin_shufflevector(even, odd, (kLane % 2 * kLanes + (kLanes + kLane) / 2)...)};
  }(std::make_integer_sequence<int, kLanes>{});
}

/// Loads two vectors' worth. Bfloat16 comes as even and odd elements, which halves the work.
template <class T>
BRAZEN_INLINE VectorPair widen_pair(const T* source) {
  if constexpr (std::is_same_v<T, bfloat16_t>) {
    const auto words = load<U32>(source);
    return {as<F32>(words << 16), as<F32>(words & 0xffff0000U)};
  } else {
    return {widen(source), widen(source + kLanes)};
  }
}

/// Asks for a line in the second-level cache. The address need not be valid.
BRAZEN_INLINE void prefetch(const void* base, int64_t bytes = 0) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the sum may lie outside any object
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(base) + bytes), 0,
                     2);
}

}  // namespace brazen::cpu::BRAZEN_ISA
