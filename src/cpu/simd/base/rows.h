#pragma once

// Walks rows of any float type a vector at a time, and the other loops that kernels share.

#include "brazen/dtype.h"
#include "cpu/simd/base/vec.h"

namespace brazen::cpu::BRAZEN_ISA {

constexpr int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

/// Calls the template lambda `visitor` with the type of float32, float16 or bfloat16.
template <class Visitor>
BRAZEN_INLINE decltype(auto) visit_float(Dtype dtype, Visitor&& visitor) {
  if (dtype == bfloat16) return visitor.template operator()<bfloat16_t>();
  if (dtype == float16) return visitor.template operator()<float16_t>();
  return visitor.template operator()<float>();
}

/// Calls the template lambda `visitor` with the number in [kFewest, kMost] nearest to `count`.
template <int kFewest, int kMost, class Visitor>
BRAZEN_INLINE decltype(auto) visit_count(int64_t count, const Visitor& visitor) {
  if constexpr (kMost > kFewest) {
    if (count < kMost) return visit_count<kFewest, kMost - 1>(count, visitor);
  }
  return visitor.template operator()<kMost>();
}

/// Calls `body(row, column)` for each of a microkernel's registers, unrolled.
template <int kRows, int kColumns, class Body>
BRAZEN_INLINE void for_each_register(const Body& body) {
  BRAZEN_UNROLL
  for (int row = 0; row < kRows; ++row) {
    BRAZEN_UNROLL
    for (int column = 0; column < kColumns; ++column) body(row, column);
  }
}

inline constexpr int kCacheLine = 64;
/// The cache that a prefetch fills, as `__builtin_prefetch` numbers it.
inline constexpr int kL1 = 3, kL2 = 2;

/// An address to prefetch, which need not be valid.
BRAZEN_INLINE const std::byte* address(const void* base, int64_t offset) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the sum may lie outside any object
  return reinterpret_cast<const std::byte*>(reinterpret_cast<uintptr_t>(base) + offset);
}
template <int kCache = kL2>
BRAZEN_INLINE void prefetch(const void* base, int64_t offset = 0) {
  __builtin_prefetch(address(base, offset), 0, kCache);
}
/// Written with `prefetch`, this loop is unrolled with its last line third. On Zen 3 that slows a
/// stream of weights by a sixth.
template <int kCache = kL2>
BRAZEN_INLINE void prefetch_bytes(const std::byte* start, int64_t bytes) {
#pragma GCC unroll 16
  for (int64_t at = 0; at < bytes; at += kCacheLine) __builtin_prefetch(start + at, 0, kCache);
}

/// Loads the first `count` (at most kLanes) elements, reading no others; the rest are `fill`.
template <class T>
BRAZEN_INLINE F32 widen_first(const T* source, int64_t count, float fill = 0) {
  T padded[kLanes] = {};
#if BRAZEN_LANES == 16
  const auto mask = static_cast<__mmask16>((1U << count) - 1);
  if constexpr (sizeof(T) == 4) store(padded, _mm512_maskz_loadu_ps(mask, source));
  if constexpr (sizeof(T) == 2) store(padded, _mm256_maskz_loadu_epi16(mask, source));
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
  if constexpr (sizeof(T) == 4) _mm512_mask_storeu_ps(destination, mask, load<__m512>(padded));
  if constexpr (sizeof(T) == 2) _mm256_mask_storeu_epi16(destination, mask, load<__m256i>(padded));
#else
  for (int64_t i = 0; i < count; ++i) destination[i] = padded[i];
#endif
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

/// Folds `step(sum, cursor)` over a row, in four chains to hide their latency, and joins those.
template <class Step, class Join>
BRAZEN_INLINE F32 fold_row(int64_t length, F32 start, Step step, Join join) {
  F32 sums[4] = {start, start, start, start};
  int64_t at = 0;
  for (; at + 4 * kLanes <= length; at += 4 * kLanes) {
    BRAZEN_UNROLL
    for (int i = 0; i < 4; ++i) sums[i] = step(sums[i], Cursor<false>{at + i * kLanes, kLanes});
  }
#pragma GCC unroll 1
  for (; at + kLanes <= length; at += kLanes) sums[0] = step(sums[0], Cursor<false>{at, kLanes});
  if (at < length) sums[1] = step(sums[1], Cursor<true>{at, length - at});
  return join(join(sums[0], sums[1]), join(sums[2], sums[3]));
}

/// The largest element of a row, passing over NaNs.
template <class T>
BRAZEN_INLINE float largest_of(const T* row, int64_t length) {
  const auto step = [&](F32 top, auto at)
                        BRAZEN_INLINE_LAMBDA { return max(at.get(row, -kInfinity), top); };
  return max_lanes(fold_row(length, splat(-kInfinity), step, max));
}

/// Converts a row between any two of float, bfloat16 and float16.
template <class From, class To>
BRAZEN_INLINE void convert_row(const From* source, To* destination, int64_t count) {
  for_each_vector(count,
                  [=](auto at) BRAZEN_INLINE_LAMBDA { at.put(destination, at.get(source)); });
}

/// Stores `factor` times a padded row of sums, `stride` elements apart.
template <class T>
BRAZEN_INLINE void store_row(const float* sums, float factor, int64_t count, T* out,
                             int64_t stride) {
  if (stride == 1) {
    return for_each_vector(count, [&](auto at) { at.put(out, load<F32>(sums + at.at) * factor); });
  }
  for (int64_t at = 0; at < count; at += kLanes) {
    T narrowed[kLanes];
    narrow(narrowed, load<F32>(sums + at) * factor);
    for (int64_t i = 0; i < least(count - at, kLanes); ++i) out[(at + i) * stride] = narrowed[i];
  }
}

}  // namespace brazen::cpu::BRAZEN_ISA
