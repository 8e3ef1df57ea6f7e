#pragma once

// The products that cuBLASLt has no good kernel for: skinny ones, mixed dtypes, and lengths past
// 2^31.

#include "cuda/kernels/dense/gemv_tiles.cuh"
#include "cuda/kernels/dense/simt_tile.cuh"

namespace brazen::cuda {

template <class Tile, class Epilogue>
__global__ __launch_bounds__(Tile::kThreads, Tile::kLeastBlocks) void dense_gemm(
    const __grid_constant__ DenseGemmArgs args) {
  using Sum = Wide<typename Tile::Left>;
  using Sums = Pack<Sum, kVector>;
  constexpr int kSize = Tile::kM * Tile::kN;
  const BlockTile<Tile> tile(args.problem);
  const auto epilogue = tile.template epilogue<Epilogue>();
  const int64_t begin = blockIdx.y * args.split_length;
  const KRange steps{begin, min(begin + args.split_length, args.problem.k)};
  Sum* const parts = static_cast<Sum*>(args.partials) + blockIdx.x * gridDim.y * kSize;
  await_inputs();
  Tile::run(args.problem, tile.a(), tile.b(), steps, [&](int row, int column, const Sums& sums) {
    if (gridDim.y == 1) return epilogue(row, column, sums);
    if (epilogue.has(row, column))
      store_pack(parts + blockIdx.y * kSize + row * Tile::kN + column, sums);
  });
  if (gridDim.y == 1 || !is_last_split(blockIdx.x, gridDim.y)) return;
#pragma unroll 1
  for (int at = threadIdx.x * kVector; at < kSize; at += Tile::kThreads * kVector) {
    if (!epilogue.has(at / Tile::kN, at % Tile::kN)) continue;
    Sum sums[1][kVector];
    sum_splits<1, 64 / sizeof(Sum)>(sums, parts + at, kSize, gridDim.y);
    epilogue(at / Tile::kN, at % Tile::kN, bit_cast<Sums>(sums));
  }
}

}  // namespace brazen::cuda
