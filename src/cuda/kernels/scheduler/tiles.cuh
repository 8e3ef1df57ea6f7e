#pragma once

// Which tile a block takes, and split-K: blocks that share one tile's sum. The last of them to
// arrive adds the parts in a fixed order, so no result depends on which block that is.

#include "cuda/kernels/scheduler/args.h"
#include "cuda/kernels/threads.cuh"

namespace brazen::cuda {

/// The column (x) and row (y) of a block's tile. Blocks that run together take a band of rows,
/// which stays in the L2 cache while the columns pass by.
__forceinline__ uint2 banded_tile(uint32_t block, uint32_t row_tiles, uint32_t column_tiles) {
  constexpr uint32_t kBand = 8;
  const uint32_t band = block / kBand / column_tiles * kBand;
  const uint32_t within = block - band * column_tiles, height = min(kBand, row_tiles - band);
  return {within / height, band + within % height};
}

/// A part of k, the axis that is summed over.
struct KStep {
  int64_t begin;
  int length;  ///< Zero after the last.
  float scale;
};

struct KRange {
  KStep next(int most) {
    most -= begin & 7;  // Then the later steps are aligned.
    const int length = end - begin < most ? end - begin : most;
    begin += length;
    return {begin - length, length, 1};
  }

  int64_t begin, end;
};

/// Whether the tile's other blocks have all been here. If so, what they wrote can be read. The
/// whole block calls it, after `await_inputs`.
__forceinline__ bool is_last_split(int tile, uint32_t splits) {
  // Each instance of a kernel has its own counts. One wraps to zero as its last block arrives, so
  // nothing has to clear them for a launch.
  static uint32_t arrivals[kMaxSplitTiles];
  __syncthreads();
  return __syncthreads_or(threadIdx.x == 0 &&
                          atomic_inc_acq_rel(&arrivals[tile], splits - 1) == splits - 1);
}

/// Adds the parts that lie `stride` elements apart, with kAtOnce parts' loads in flight. A thread
/// has kCount packs of each, which lie kThreads packs apart.
template <int kThreads, int kAtOnce, class Sum, int kCount, int kWidth>
__forceinline__ void sum_splits(Sum (&sums)[kCount][kWidth], const Sum* parts, int64_t stride,
                                int splits) {
  memset(sums, 0, sizeof(sums));
#pragma unroll 1
  for (; splits > 0; splits -= kAtOnce, parts += kAtOnce * stride) {
    Pack<Sum, kWidth> terms[kAtOnce * kCount] = {};
#pragma unroll
    for (int i = 0; i < kAtOnce * kCount; ++i) {
      if (i / kCount < splits)
        terms[i] = load_pack<kWidth>(parts + i / kCount * stride + i % kCount * kThreads * kWidth);
    }
#pragma unroll
    for (int at = 0; at < kAtOnce * kCount * kWidth; ++at) {
      Sum& sum = sums[at / kWidth % kCount][at % kWidth];
      sum = sum + terms[at / kWidth][at % kWidth];
    }
  }
}

/// Whether this block is the last of its tile, whose sums then become those of all the splits.
/// `partials` has room for every block's sums.
template <int kThreads, int kAtOnce = 4, int kCount>
__forceinline__ bool merge_splits(float (&sums)[kCount][4], float* partials, int tile, int split,
                                  int splits) {
  if (splits == 1) return true;
  constexpr int kOfBlock = 4 * kCount * kThreads;
  float* const parts = partials + int64_t{tile} * splits * kOfBlock + 4 * threadIdx.x;
#pragma unroll
  for (int i = 0; i < kCount; ++i)
    store_pack(parts + split * kOfBlock + 4 * i * kThreads, bit_cast<Pack<float, 4>>(sums[i]));
  if (!is_last_split(tile, splits)) return false;
  sum_splits<kThreads, kCount <= 4 ? kAtOnce : 1>(sums, parts, kOfBlock, splits);
  return true;
}

}  // namespace brazen::cuda
