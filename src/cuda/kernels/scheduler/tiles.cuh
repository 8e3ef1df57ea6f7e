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

/// Each count wraps to zero as its last block arrives, so nothing has to clear them for a launch.
/// Each instance of a kernel has its own.
__device__ uint32_t split_arrivals[kMaxSplitTiles];

/// Whether the tile's other blocks have all been here. If so, `__ldcg` reads what they wrote. The
/// whole block calls it, after `await_inputs`.
__forceinline__ bool is_last_split(int tile, uint32_t splits) {
  __syncthreads();
  return __syncthreads_or(threadIdx.x == 0 &&
                          atomic_inc_acq_rel(&split_arrivals[tile], splits - 1) == splits - 1);
}

/// Adds the parts that lie `stride` floats apart, with kAtOnce parts' loads in flight. A thread has
/// kCount packs of each, which lie kThreads packs apart.
template <int kThreads, int kAtOnce, int kCount>
__forceinline__ void sum_splits(float (&sums)[kCount][4], const float* parts, int64_t stride,
                                int splits) {
  memset(sums, 0, sizeof(sums));
#pragma unroll kAtOnce
  for (int split = 0; split < splits; ++split) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const float4 part =
          __ldcg(reinterpret_cast<const float4*>(parts + split * stride) + i * kThreads);
      sums[i][0] += part.x, sums[i][1] += part.y, sums[i][2] += part.z, sums[i][3] += part.w;
    }
  }
}

/// Whether this block is the last of its tile, whose sums then become those of all the splits.
/// `partials` has room for every block's sums.
template <int kThreads, int kCount>
__forceinline__ bool merge_splits(float (&sums)[kCount][4], float* partials, int tile, int split,
                                  int splits) {
  if (splits == 1) return true;
  constexpr int kOfBlock = 4 * kCount * kThreads;
  float* const parts = partials + int64_t{tile} * splits * kOfBlock + 4 * threadIdx.x;
#pragma unroll
  for (int i = 0; i < kCount; ++i)
    store_pack(parts + split * kOfBlock + 4 * i * kThreads, bit_cast<Pack<float, 4>>(sums[i]));
  if (!is_last_split(tile, splits)) return false;
  sum_splits<kThreads, kCount <= 4 ? 4 : 1>(sums, parts, kOfBlock, splits);
  return true;
}

}  // namespace brazen::cuda
