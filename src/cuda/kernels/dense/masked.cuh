#pragma once

#include "cuda/kernels/dense/live_blocks.cuh"
#include "cuda/kernels/dense/plain_tile.cuh"
#include "cuda/kernels/dense/tensor_tile.cuh"

namespace brazen::cuda {

/// A tile is one block high or one block wide. If it has several blocks, they must need the same
/// parts of the depth: the mask of its long side must be the same for all lines.
template <class Tile, int kBlock, bool kScaled>
__global__ __launch_bounds__(Tile::kThreads, Tile::kLeastBlocks) void masked_product(
    const __grid_constant__ MaskedArgs args) {
  using T = typename Tile::Left;
  constexpr int kShared = Tile::kRows == kBlock ? 0 : 1;
  constexpr int kWidth = Tile::kRows * Tile::kColumns / (kBlock * kBlock);
  const Operands& x = args.operands;
  const MaskedTile<T, kBlock, kShared, kWidth> tile(args, blockIdx.x);
#pragma unroll 1
  for (int j = 0; j < kWidth; ++j) tile.clear(j, threadIdx.x, Tile::kThreads);
  if (tile.block(0) < 0) return;
  __shared__ int positions[kWidth];
  if (threadIdx.x < kWidth) positions[threadIdx.x] = tile.block(threadIdx.x);
  __syncthreads();

  const auto lines_of = [&](int side) {
    const auto lines =
        [&, side, start = matrix_at<const T>(x.factors[side], x.batch, tile.index())](int line) {
          const int64_t block = side == kShared ? tile.line : positions[line / kBlock];
          const int64_t at = block * kBlock + line % kBlock;
          return block >= 0 && at < x.lines[side] ? start + at * x.factors[side].strides[0]
                                                  : nullptr;
        };
    return lines;
  };
  Tile::template run<kScaled>(
      x, lines_of(0), lines_of(1), LiveDepth<T, kBlock, kShared, 1>(args, tile),
      [&](int down, int across, Run<float> sums) {
        const int position = positions[(kShared == 0 ? across : down) / kBlock];
        if (position < 0) return;
        for (float& sum : sums.items) sum *= kScaled ? tile.out_factor(position) : 1;
        tile.place_of(position)(down % kBlock, across % kBlock, sums);
      });
}

}  // namespace brazen::cuda
