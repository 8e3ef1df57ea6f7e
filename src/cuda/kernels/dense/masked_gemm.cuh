#pragma once

#include "cuda/kernels/dense/block_masks.cuh"
#include "cuda/kernels/dense/simt_tile.cuh"
#include "cuda/kernels/dense/tensor_core_tile.cuh"

namespace brazen::cuda {

/// A tile is one block high or one block wide. If it has several blocks, they must need the same
/// parts of k: the mask of its long side must be the same for all its rows.
template <class Tile, int kBlock, bool kScaled>
__global__ __launch_bounds__(Tile::kThreads, Tile::kLeastBlocks) void masked_gemm(
    const __grid_constant__ MaskedGemmArgs args) {
  using T = typename Tile::Left;
  constexpr int kShared = Tile::kM == kBlock ? 0 : 1;
  constexpr int kWidth = Tile::kM * Tile::kN / (kBlock * kBlock);
  const GemmProblem& problem = args.problem;
  const MaskedTile<T, kBlock, kShared, kWidth> tile(args, blockIdx.x);
#pragma unroll 1
  for (int j = 0; j < kWidth; ++j) tile.clear(j, threadIdx.x, Tile::kThreads);
  if (tile.block(0) < 0) return;
  __shared__ int positions[kWidth];
  if (threadIdx.x < kWidth) positions[threadIdx.x] = tile.block(threadIdx.x);
  __syncthreads();

  const auto rows_of = [&](int side) {
    return [&, side, start = matrix_at<T>(problem, side, tile.index())](int row) {
      const int64_t block = side == kShared ? tile.line : positions[row / kBlock];
      const int64_t at = block * kBlock + row % kBlock, stride = problem.operands[side].strides[0];
      return block >= 0 && at < problem.rows[side] ? start + at * stride : nullptr;
    };
  };
  Tile::template run<kScaled>(
      problem, rows_of(0), rows_of(1), LiveSteps<T, kBlock, kShared, 1>(args, tile),
      [&](int down, int across, Pack<float, kVector> sums) {
        const int position = positions[(kShared == 0 ? across : down) / kBlock];
        if (position < 0) return;
        for (float& sum : sums.items) sum *= kScaled ? tile.out_factor(position) : 1;
        tile.store_at(position)(down % kBlock, across % kBlock, sums);
      });
}

}  // namespace brazen::cuda
