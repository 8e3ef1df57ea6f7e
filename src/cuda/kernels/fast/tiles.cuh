#pragma once

// Attention's tiles: rows of heads in shared memory, and results in registers.

#include "cuda/kernels/fast/attention_args.h"
#include "cuda/kernels/fast/rows.cuh"
#include "cuda/kernels/mma/fragment.cuh"

namespace brazen::cuda {

template <int kCount>
__forceinline__ float value_at(const float (&fragment)[kCount][4], int r, int column) {
  return fragment[column / 8][2 * r + column % 2];
}

template <int kCount>
__forceinline__ void scale_rows(float (&fragment)[kCount][4], float2 factors) {
  for_each_value(fragment,
                 [&](float& value, int r, int) { value *= r == 0 ? factors.x : factors.y; });
}

/// Lane t of each four gets word t of all four.
__forceinline__ void transpose_in_fours(Pack<uint32_t, 4>& words) {
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int bit = i < 2 ? 1 : 2, low = i % 2 * (3 - bit), high = low + bit;
    const bool is_high = (threadIdx.x & bit) != 0;
    const uint32_t other = shuffle_xor(is_high ? words[low] : words[high], bit);
    words[low] = is_high ? other : words[low];
    words[high] = is_high ? words[high] : other;
  }
}

/// Writes row `r`, times a factor, as far as `width`, which is whole packs. The whole warp must
/// call this.
template <class T, int kCount>
__forceinline__ void store_row(T* row, int width, const float (&fragment)[kCount][4], int r,
                               float factor) {
  const auto pair = [&](int n) {
    return Pack<float, 2>{fragment[n][2 * r] * factor, fragment[n][2 * r + 1] * factor};
  };
  if constexpr (kIsHalf<T>) {
#pragma unroll
    for (int n = 0; n < kCount; n += 4) {
      Pack<uint32_t, 4> words;
#pragma unroll
      for (int i = 0; i < 4; ++i) words[i] = narrow_pair<T>(pair(n + i)[0], pair(n + i)[1]);
      transpose_in_fours(words);
      const int column = 8 * n + 4 * lane_column();
      if (column < width) store_pack(reinterpret_cast<uint32_t*>(row + column), words);
    }
  } else {
#pragma unroll
    for (int n = 0; n < kCount; ++n) {
      if (8 * n + lane_column() < width) store_pack(row + 8 * n + lane_column(), pair(n));
    }
  }
}

/// For `wgmma` the rows are cut into panels 128 bytes wide, whose 16-byte chunks are swizzled.
template <class T, int kUnit, int kTileRows, int kTileWidth, int kPitch = kTileWidth>
struct Tile {
  static constexpr int kRows = kTileRows, kWidth = kTileWidth;
  static constexpr int kPack = 16 / sizeof(T), kChunks = kWidth / kPack;
  static constexpr int kRowBytes = tile_row_bytes(kUnit, kPitch * sizeof(T));
  static constexpr int kBytes = kRows * kRowBytes;

  static constexpr int offset(int row, int chunk) {
    if constexpr (kUnit != kByWarpgroups) return row * kRowBytes + chunk * 16;
    return (chunk / 8 * kRows + row) * 128 + (chunk % 8 ^ row % 8) * 16;
  }

  /// In a run of such tiles, the one `index` further on.
  Tile operator[](int index) const { return {data + index * kBytes}; }

  /// The `index`th run of as many columns as a warp can sum.
  auto slice(int index) const {
    constexpr int kColumns = summed_width(kWidth);
    const int skipped = kColumns < kWidth ? index * offset(0, kColumns / kPack) : 0;
    return Tile<T, kUnit, kRows, kColumns, kPitch>{data + skipped};
  }

  const T* row(int index) const { return reinterpret_cast<const T*>(data + offset(index, 0)); }

  /// Runs of kThreads threads start to copy `source(row)`, with zeros past `rows` and `width`.
  template <int kThreads, class Source>
  __forceinline__ void fill(Source source, int rows, int width) const {
    constexpr int kLanes = kChunks % 8 == 0 ? 8 : 4, kAtOnce = kThreads / kLanes;
    const int lane = threadIdx.x % kLanes, first = threadIdx.x % kThreads / kLanes;
    char* corner = data + offset(first, lane);
#pragma unroll
    for (int row = 0; row < kRows; row += kAtOnce) {
      if (kRows % kAtOnce != 0 && first + row >= kRows) break;
      const T* from = source(first + row) + lane * kPack;
      const int columns = first + row < rows ? width - lane * kPack : 0;
#pragma unroll
      for (int chunk = 0; chunk < kChunks; chunk += kLanes) {
        cp_async(corner + offset(row, chunk), from + chunk * kPack, chunk * kPack < columns);
      }
    }
  }

  /// Positions [first, end) of a head that starts at `head`.
  template <int kThreads>
  __forceinline__ void fill(const T* head, int64_t stride, int first, int end, int width) const {
    fill<kThreads>([&](int row) { return head + (first + row) * stride; }, end - first, width);
  }

  char* data;
};

}  // namespace brazen::cuda
