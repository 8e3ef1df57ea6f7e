#pragma once

// Blocks of 64 by 64 halves on sm_90a: the copy engine brings them to shared memory, in swizzled
// rows of 128 bytes, and `wgmma` multiplies them there.

#include "cuda/kernels/dense/stages.cuh"

namespace brazen::cuda {

/// Starts to copy a block of a factor, with zeros for what lies outside it.
template <class F>
__forceinline__ void fetch_block(uint32_t to, const TensorMap& map, int line, int depth, int matrix,
                                 Mbarrier done) {
  tma_load_3d(to, &map, F::kDenseInDepth ? depth : line, F::kDenseInDepth ? line : depth, matrix,
              done);
}

/// Describes sixteen of the depth, from `k` on, of blocks that follow one another.
template <class F>
__forceinline__ uint64_t describe_blocks(uint32_t first, int k) {
  if (F::kDenseInDepth) return wgmma_descriptor(first / 16 + k / 8);
  return wgmma_descriptor(first / 16 + k * 8 + (kHopperBlockBytes / 16 << 16));
}

/// sums += a b, for one block of A and kTiles / 8 of B. The whole warpgroup calls it, and
/// does `meanwhile` before it waits.
template <class A, class B, int kTiles, class Meanwhile>
__forceinline__ void multiply_blocks(float (&sums)[kTiles][4], uint32_t a, uint32_t b,
                                     Meanwhile meanwhile) {
  pin(sums);
  wgmma_fence();
#pragma unroll
  for (int k = 0; k < kHopperBlock; k += 16) {
    wgmma<typename A::Element, 8 * kTiles, true, !B::kDenseInDepth, !A::kDenseInDepth>(
        sums, describe_blocks<A>(a, k), describe_blocks<B>(b, k));
  }
  wgmma_commit();
  meanwhile();
  wgmma_wait<0>();
  pin(sums);
}

/// Rounds the two fragments of a 16 by 16 tile to T, and transposes the tile.
template <class T>
__forceinline__ void transpose_rounded(float (&left)[4], float (&right)[4]) {
  const auto turned = [](const float* pair) {
    uint32_t word = narrow_pair<T>(pair[0], pair[1]);
    word = movmatrix(word);
    return widen_pair<T>(word);
  };
  const float2 pairs[] = {turned(left), turned(right), turned(left + 2), turned(right + 2)};
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    left[2 * i] = pairs[i].x, left[2 * i + 1] = pairs[i].y;
    right[2 * i] = pairs[2 + i].x, right[2 * i + 1] = pairs[2 + i].y;
  }
}

}  // namespace brazen::cuda
