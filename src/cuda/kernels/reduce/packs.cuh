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
__noinline__ PackBits<T> gather_pack(const T* source, int count, T filler) {
  PackOf<T> pack;
#pragma unroll
  for (int i = 0; i < kPackLength<T>; ++i) pack[i] = i < count ? source[i] : filler;
  return bit_cast<PackBits<T>>(pack);
}

/// See Share. `gap` is a multiple of a pack.
template <class T, int kPacks, class Count>
__forceinline__ void load_packs(PackOf<T> (&packs)[kPacks], const T* source, int64_t gap, T filler,
                                Count count) {
  const auto is_whole = [&](int p) { return starts_pack(source) && count(p) >= kPackLength<T>; };
  PackOf<T> padding;
#pragma unroll
  for (T& element : padding.items) element = filler;
  PackBits<T> bits[kPacks];
#pragma unroll
  for (int p = 0; p < kPacks; ++p) {
    bits[p] = bit_cast<PackBits<T>>(padding);
    if (is_whole(p))
      bits[p] = load_pack<sizeof(padding) / 4>(reinterpret_cast<const uint32_t*>(source + p * gap));
  }
  if (!is_whole(kPacks - 1)) {
#pragma unroll
    for (int p = 0; p < kPacks; ++p) {
      if (count(p) > 0 && !is_whole(p)) bits[p] = gather_pack(source + p * gap, count(p), filler);
    }
  }
#pragma unroll
  for (int p = 0; p < kPacks; ++p) packs[p] = bit_cast<PackOf<T>>(bits[p]);
}

/// What a thread loads before it uses any of it: `kPacks` packs, which are whole or one element.
template <class T, int kPack, int kPacks>
struct Share {
  static constexpr int kCount = kPack * kPacks;

  /// Pack p starts at `source + p * gap`, and has `count(p)` neighbours before the filler.
  template <class Count>
  __forceinline__ Share(const T* source, int64_t gap, T filler, Count count) {
    Pack<T, kPack> packs[kPacks];
    if constexpr (kPack == 1) {
#pragma unroll
      for (int p = 0; p < kPacks; ++p) packs[p][0] = count(p) > 0 ? source[p * gap] : filler;
    } else {
      load_packs(packs, source, gap, filler, count);
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) values[i] = widen(packs[i / kPack][i % kPack]);
  }

  Wide<T> values[kCount];
};

/// `end - first`, as far as it matters to one step of a block.
__forceinline__ int elements_left(int64_t first, int64_t end) {
  return max(min(end - first, int64_t{1} << 30), int64_t{0});
}

template <class T>
__forceinline__ const T* start_of(const Lines& lines, int64_t line) {
  return static_cast<const T*>(lines.data) + lines.starts.offset(line, lines.steps);
}

}  // namespace brazen::cuda
