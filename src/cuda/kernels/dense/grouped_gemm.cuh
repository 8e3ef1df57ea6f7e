#pragma once

// Products of chosen matrices, and over chosen parts of k.

#include "cuda/kernels/dense/simt_tile.cuh"
#include "cuda/kernels/dense/tensor_core_tile.cuh"

namespace brazen::cuda {

/// A tile's rows of a come from any products that share a matrix of b.
template <class Tile, class Epilogue>
__global__ __launch_bounds__(Tile::kThreads, Tile::kLeastBlocks) void grouped_gemm(
    const __grid_constant__ GroupedGemmArgs args) {
  using T = typename Tile::Left;
  __shared__ const T* sources[Tile::kM];
  __shared__ int64_t out_rows[Tile::kM];
  const GemmProblem& problem = args.problem;
  const auto matrix = [&](int side, int64_t index) {
    return static_cast<const T*>(problem.operands[side].data) + index * args.matrix_strides[side];
  };
  const int64_t m = args.m.divisor;
  int64_t number = blockIdx.x, first, count, expert;
  const int64_t column = problem.tiles[1].split(number) * Tile::kN;
  const Epilogue epilogue(problem.epilogue, 0, column);
  await_inputs();
  if (args.order != nullptr) {
    const TokenTile tile = args.tiles[number];
    first = tile.first, count = tile.count, expert = tile.matrix;
    if (count == 0) return;
  } else {
    const int64_t row = problem.tiles[0].split(number) * Tile::kM;
    first = number * m + row, count = m - row, expert = args.routings[1].expert_of(number);
  }
  const bool has_b = expert < args.routings[1].experts;
  for (int i = threadIdx.x; i < Tile::kM; i += Tile::kThreads) {
    sources[i] = nullptr;
    out_rows[i] = problem.epilogue.rows;
    if (i >= count) continue;
    int64_t product = first + i;
    const int64_t row = args.m.split(product);
    if (args.order != nullptr) product = args.order[product].product;
    const int64_t left = args.routings[0].expert_of(product);
    if (has_b && left < args.routings[0].experts) {
      sources[i] = matrix(0, left) + row * problem.operands[0].strides[0];
      out_rows[i] = product * m + row;
    } else {
      // An index out of range gives zeros, even if b has infinities.
#pragma unroll 1
      for (int at = 0; at < Tile::kN; ++at) epilogue(product * m + row, at, Pack<Wide<T>, 1>{});
    }
  }
  if (!has_b) return;
  __syncthreads();
  Tile::run(
      problem, [&](int row) { return sources[row]; },
      rows_from(problem, 1, matrix(1, expert), column), KRange{0, problem.k},
      [&](int row, int across, const auto& sums) { epilogue(out_rows[row], across, sums); });
}

template <class Tile, class Epilogue>
__global__ __launch_bounds__(Tile::kThreads, Tile::kLeastBlocks) void segmented_gemm(
    const __grid_constant__ SegmentedGemmArgs args) {
  const BlockTile<Tile> tile(args.problem);
  const int64_t at = args.problem.batch.offset(tile.matrix, args.bound_steps), k = args.problem.k;
  const int64_t begin = min(max(args.bounds[at], int64_t{0}), k);
  const int64_t end = min(max(args.bounds[at + args.bound_stride], begin), k);
  Tile::run(args.problem, tile.a(), tile.b(), KRange{begin, end},
            tile.template epilogue<Epilogue>());
}

}  // namespace brazen::cuda
