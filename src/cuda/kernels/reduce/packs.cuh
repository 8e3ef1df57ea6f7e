#pragma once

// Which thread gets which element never depends on alignment, so neither does any rounding.

#include "cuda/kernels/reduce/reduce_args.h"
#include "cuda/kernels/types.cuh"

namespace brazen::cuda {

template <class T>
inline constexpr int kPackLength = pack_length(sizeof(T));
template <class T>
using PackOf = Pack<T, kPackLength<T>>;

/// A pack as whole registers. As separate elements, it would be taken apart as soon as it was
/// loaded, which waits for the load.
template <class T>
using PackBits = Pack<uint32_t, sizeof(PackOf<T>) / 4>;

template <class T>
__forceinline__ bool starts_pack(const T* address) {
  return reinterpret_cast<uint64_t>(address) % sizeof(PackOf<T>) == 0;
}

template <class T>
__noinline__ PackBits<T> gather_pack(const T* source, int64_t stride, int count, T filler) {
  PackOf<T> pack;
#pragma unroll
  for (int i = 0; i < kPackLength<T>; ++i) pack[i] = i < count ? source[i * stride] : filler;
  return bit_cast<PackBits<T>>(pack);
}

/// A thread's share of one step of a fold.
template <class T>
struct Packs {
  /// Pack p starts at `source + p * gap`, and has `count(p)` elements, `stride` apart, before the
  /// filler.
  template <class Count>
  __forceinline__ Packs(const T* source, int64_t gap, int64_t stride, T filler, Count count) {
    constexpr int kPack = kPackLength<T>;
    const bool is_dense = stride == 1 && starts_pack(source) && gap % kPack == 0;
    PackOf<T> padding;
#pragma unroll
    for (int i = 0; i < kPack; ++i) padding[i] = filler;
#pragma unroll
    for (int p = 0; p < kFoldPacks; ++p) {
      bits[p] = bit_cast<PackBits<T>>(padding);
      if (is_dense && count(p) >= kPack) {
        bits[p] =
            load_pack<sizeof(bits[p]) / 4>(reinterpret_cast<const uint32_t*>(source + p * gap));
      }
    }
    if (is_dense && count(kFoldPacks - 1) >= kPack) return;
#pragma unroll
    for (int p = 0; p < kFoldPacks; ++p) {
      if (count(p) > 0 && !(is_dense && count(p) >= kPack)) {
        bits[p] = gather_pack(source + p * gap, stride, count(p), filler);
      }
    }
  }

  __forceinline__ Wide<T> at(int p, int i) const { return widen(bit_cast<PackOf<T>>(bits[p])[i]); }

  PackBits<T> bits[kFoldPacks];
};

template <class T>
inline constexpr int kRowShare = kFoldPacks * kPackLength<T>;

/// Loads packs of a line that start `gap` elements apart, from `first` on and before `end`.
template <class T>
__forceinline__ void load_share(Wide<T> (&values)[kRowShare<T>], const T* line, int64_t stride,
                                int64_t first, int64_t end, int gap, T filler) {
  const int left = max(min(end - first, int64_t{1} << 30), int64_t{0});
  const Packs<T> packs(line + first * stride, gap * stride, stride, filler,
                       [=](int p) { return left - p * gap; });
#pragma unroll
  for (int i = 0; i < kRowShare<T>; ++i)
    values[i] = packs.at(i / kPackLength<T>, i % kPackLength<T>);
}

template <class T>
__forceinline__ const T* start_of(const Lines& lines, int64_t line) {
  return static_cast<const T*>(lines.data) + lines.starts.offset(line, lines.steps);
}

}  // namespace brazen::cuda
