#pragma once

// Attention's tiles: rows of heads in shared memory, and results in fragments.

#include "cuda/kernels/attention/args.h"
#include "cuda/kernels/mma/fragment.cuh"
#include "cuda/kernels/reduce/packs.cuh"

namespace brazen::cuda {

/// Rows of 16-byte chunks. They are padded, except for `wgmma`, which takes panels of 8 chunks:
///
///   row 0 [0 1 2 ... 15][pad]        row 0 [0 ... 7]   and after the   row 0 [8 ... 15]
///   row 1 [0 1 2 ... 15][pad]        row 1 [swizzled]  last row        row 1 [swizzled]
template <class T, int kKind, int kTileRows, int kTileWidth, int kPitch = kTileWidth>
struct SharedTile {
  static constexpr int kRows = kTileRows, kWidth = kTileWidth;
  static constexpr int kPack = kPackLength<T>, kChunks = kWidth / kPack;
  static constexpr int kRowBytes = tile_row_bytes(kKind, kPitch * sizeof(T));
  static constexpr int kBytes = kRows * kRowBytes;

  static constexpr int offset(int row, int chunk) {
    if constexpr (kKind != kWgmma) return row * kRowBytes + chunk * 16;
    return chunk / 8 * kRows * 128 + swizzled(row, chunk % 8);
  }

  /// In an array of such tiles, the one `index` further on.
  SharedTile operator[](int index) const { return {data + index * kBytes}; }

  /// The columns that this block sums.
  auto slice() const {
    constexpr int kColumns = slice_width(kWidth);
    const int skipped = kColumns < kWidth ? blockIdx.y * offset(0, kColumns / kPack) : 0;
    return SharedTile<T, kKind, kRows, kColumns, kPitch>{data + skipped};
  }

  const T* row(int index) const { return reinterpret_cast<const T*>(data + offset(index, 0)); }

  /// kThreads threads start to copy each `source(row)`, with zeros past `rows` and `width`.
  template <int kThreads>
  __forceinline__ void fill(auto source, int rows, int width) const {
    constexpr int kLanes = kChunks % 8 == 0 ? 8 : 4, kAtOnce = kThreads / kLanes;
    const int lane = threadIdx.x % kLanes, first = threadIdx.x % kThreads / kLanes;
    char* corner = data + offset(first, lane);
#pragma unroll
    for (int row = 0; row < kRows; row += kAtOnce) {
      if (kRows % kAtOnce != 0 && first + row >= kRows) break;
      const T* from = source(first + row) + lane * kPack;
      const int columns = first + row < rows ? width - lane * kPack : 0;
#pragma unroll
      for (int chunk = 0; chunk < kChunks; chunk += kLanes)
        cp_async(corner + offset(row, chunk), from + chunk * kPack, chunk * kPack < columns);
    }
  }

  char* data;
};

template <int kCount>
__forceinline__ void scale_rows(float (&fragment)[kCount][4], Pack<float, 2> factors) {
  for_each_value(fragment, [&](float& value, int r, int) { value *= factors[r]; });
}

/// Lane t of each four gets word t of all four.
__forceinline__ void transpose_in_quad(Pack<uint32_t, 4>& words) {
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int bit = i < 2 ? 1 : 2, low = i % 2 * (3 - bit), high = low + bit;
    const bool is_high = (threadIdx.x & bit) != 0;
    const uint32_t other = shuffle_xor(is_high ? words[low] : words[high], bit);
    words[low] = is_high ? other : words[low];
    words[high] = is_high ? words[high] : other;
  }
}

/// Writes a fragment's row `r`, times a factor, from `first` as far as `width`, which is whole
/// packs. The whole warp must call this.
template <class T, int kCount>
__forceinline__ void store_row(T* row, int first, int width, const float (&fragment)[kCount][4],
                               int r, float factor) {
  const auto pair = [&](int n) {
    return narrow_pack<T>(
        Pack<float, 2>{fragment[n][2 * r] * factor, fragment[n][2 * r + 1] * factor});
  };
#pragma unroll
  for (int n = 0; n < kCount; n += kIsHalf<T> ? 4 : 1) {
    const int column = first + 8 * n + (kIsHalf<T> ? 4 : 1) * lane_column();
    if constexpr (kIsHalf<T>) {
      auto words = make_pack<4>([&](int i) { return bit_cast<uint32_t>(pair(n + i)); });
      transpose_in_quad(words);
      if (column < width) store_pack(reinterpret_cast<uint32_t*>(row + column), words);
    } else if (column < width) {
      store_pack(row + column, pair(n));
    }
  }
}

}  // namespace brazen::cuda
