#pragma once

// How reductions, scans, sorts and row-wise kernels read and write lines. A thread loads several
// packs before it uses any, and neighbouring threads take neighbouring packs:
//
//   thread    0     1     2    ...    0     1     2    ...
//   line   [pack][pack][pack]  ... [pack][pack][pack]  ... [pa]
//          |<------- gap -------->|                           ^ end
//
// In the row kernels, the threads along a block's x axis share a row, and y numbers the rows.

#include "cuda/kernels/reduce/args.h"
#include "cuda/kernels/threads.cuh"

namespace brazen::cuda {

template <class T>
inline constexpr int kPackLength = pack_length(sizeof(T));

__forceinline__ int64_t row_number() { return int64_t{blockIdx.x} * blockDim.y + threadIdx.y; }

/// The pack of each `value(i)`.
template <int kCount>
__forceinline__ auto make_pack(auto value) {
  Pack<decltype(value(0)), kCount> pack;
#pragma unroll
  for (int i = 0; i < kCount; ++i) pack[i] = value(i);
  return pack;
}

/// Combines `value(i)` for a power of two of them by halves, so that a sum's error grows with the
/// logarithm of the count.
template <int kCount>
__forceinline__ auto thread_reduce(auto value, auto combine, int first = 0) {
  if constexpr (kCount == 1) {
    return value(first);
  } else {
    return combine(thread_reduce<kCount / 2>(value, combine, first),
                   thread_reduce<kCount / 2>(value, combine, first + kCount / 2));
  }
}

/// The positions of a thread's packs in a line.
struct PackLayout {
  template <class Index>
  __forceinline__ PackLayout(Index start, int step, Index end)
      : first(start), gap(step), left(max(min(end - start, Index{1} << 30), Index{0})) {}

  int64_t at(int p) const { return first + p * gap; }
  /// The positions from pack p's to the end, as far as that matters. Not positive past the end.
  int count(int p) const { return left - p * gap; }

  int64_t first;
  int gap, left;
};

/// A thread's packs, as whole registers. Separate elements would be taken apart as soon as they
/// were loaded, which waits for the load.
template <class T, int kPack, int kPacks>
struct Packs {
  using Word = decltype(word_of_size<sizeof(T) * kPack>());

  void load(int p, const T* source) { words[p] = *reinterpret_cast<const Word*>(source); }

  /// Loads the packs that are not past the end. They are whole and aligned, and positions lie
  /// `stride` elements apart.
  __forceinline__ Packs& load(const T* line, auto stride, PackLayout layout) {
    line += layout.first * stride;
#pragma unroll
    for (int p = 0; p < kPacks; ++p) {
      if (layout.count(p) > 0) load(p, line + p * layout.gap * stride);
    }
    return *this;
  }

  /// Loads packs that lie `step` elements apart and have `count(p)` each, and pads them. Alignment
  /// does not change which thread gets which element, and so changes no rounding.
  __forceinline__ void load_ragged(const T* source, int64_t step, T filler, auto count) {
    const bool is_direct = kPack == 1 || is_aligned<sizeof(Word)>(source);
    const auto is_whole = [=](int p) { return is_direct && count(p) >= kPack; };
#pragma unroll
    for (int p = 0; p < kPacks; ++p) {
      words[p] = gather(source, 0, filler);
      if (is_whole(p)) load(p, source + p * step);
    }
    if (is_whole(kPacks - 1)) return;
#pragma unroll
    for (int p = 0; p < kPacks; ++p) {
      if (kPack > 1 && count(p) > 0 && !is_whole(p))
        words[p] = gather_apart(source + p * step, count(p), filler);
    }
  }

  /// The same from something that computes its elements, in the place of a pointer.
  __forceinline__ void load_ragged(auto source, int64_t step, T filler, auto count)
    requires requires { source.index; }
  {
    source.fill(*this, step, filler, count);
  }

  void set(int p, const Pack<T, kPack>& pack) { words[p] = bit_cast<Word>(pack); }
  Pack<T, kPack> operator[](int p) const { return bit_cast<Pack<T, kPack>>(words[p]); }
  auto widened() const { return widen_pack<Wide<T>>(bit_cast<Pack<T, kPack * kPacks>>(words)); }

  __forceinline__ static Word gather(const T* source, int count, T filler) {
    return bit_cast<Word>(make_pack<kPack>([=](int i) { return i < count ? source[i] : filler; }));
  }
  // Too long to repeat for every pack.
  __noinline__ static Word gather_apart(const T* source, int count, T filler) {
    return gather(source, count, filler);
  }

  Word words[kPacks];
};

/// Packs that lie along a row, which is dense unless a pack is one element.
template <int kPack, int kPacks, class T>
__forceinline__ auto load_packs(auto row, int64_t stride, PackLayout layout, T filler) {
  if constexpr (kPack > 1) stride = 1;
  Packs<T, kPack, kPacks> packs;
  packs.load_ragged(row + layout.first * stride, layout.gap * stride, filler,
                    [=](int p) { return layout.count(p); });
  return packs;
}

/// Stores `value(i)`, counted through all the packs, where packs are whole and aligned.
template <int kPack, int kPacks, class T>
__forceinline__ void store_packs(T* row, PackLayout layout, auto value) {
#pragma unroll
  for (int p = 0; p < kPacks; ++p) {
    const auto pack = make_pack<kPack>([&](int i) { return value(p * kPack + i); });
    if (layout.count(p) > 0) store_pack(row + layout.at(p), narrow_pack<T>(pack));
  }
}

/// Stores at most `count` elements, at any alignment.
template <class T, int kCount>
__forceinline__ void store_ragged(T* destination, const Pack<T, kCount>& pack, int count) {
  if (count >= kCount && is_aligned<alignof(Pack<T, kCount>)>(destination))
    return store_pack(destination, pack);
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    if (i < count) destination[i] = pack[i];
  }
}

/// Calls `visitor(packs, layout)` until a row's threads have been through positions [begin, end).
template <int kPack, int kPacks, class T>
__forceinline__ void stream_row(auto row, int64_t stride, int64_t begin, int64_t end, T filler,
                                auto visitor) {
  const int gap = blockDim.x * kPack;
#pragma unroll 1
  for (int64_t first = begin + threadIdx.x * kPack; first < end; first += gap * kPacks) {
    const PackLayout layout(first, gap, end);
    visitor(load_packs<kPack, kPacks>(row, stride, layout, filler), layout);
  }
}

/// The same for a dense row that may start anywhere, at full speed: the elements before its first
/// aligned pack come apart. So which thread gets which does depend on the address.
template <int kPacks, class T>
__forceinline__ void stream_peeled_row(const T* row, int64_t length, T filler, auto visitor) {
  const int64_t unaligned = -reinterpret_cast<uintptr_t>(row) % kPackBytes / sizeof(T);
#pragma unroll 1
  for (int64_t begin = 0, end = min(unaligned, length); begin < length; begin = end, end = length) {
    stream_row<kPackLength<T>, kPacks>(row, 1, begin, end, filler, visitor);
  }
}

}  // namespace brazen::cuda
