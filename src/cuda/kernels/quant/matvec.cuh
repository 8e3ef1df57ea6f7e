#pragma once

// x @ W^T for a few rows of x, at the speed of reading W.

#include "cuda/kernels/quant/run_products.cuh"
#include "cuda/kernels/quant/staged.cuh"

namespace brazen::cuda {

/// Starts the copies of a block's tiles, one step at a time.
template <class Tile, int kRows>
struct TileFeed {
  TileFeed(const Packed& w, int rows)
      : row(w.from_row(Tile::own_row())), rows_left(rows - Tile::own_row()) {}

  void copy_next(uint32_t stage, int steps) {
    if (rows_left > 0) Tile::copy(stage, row, step);
    commit_copies();
    if (++step < steps) return;
    step = 0;
    row = row.from_row(kRows);
    rows_left -= kRows;
  }

  Packed row;
  int rows_left, step = 0;
};

/// Adds up the sums of the lanes and warps that share rows, and stores them. `out` is at the tile's
/// first row for the first token.
template <int kWarps, int kSplit, class T, int kTokens>
__forceinline__ void store_tile(const float (&sums)[2][kTokens], T* out, int64_t stride, int rows,
                                int tokens) {
  constexpr int kRows = kWarps / kSplit * kWarpRows;
  __shared__ float of_warp[kSplit][kTokens][kRows];
  const int warp = threadIdx.x / kWarp, lane = threadIdx.x % kWarp;
#pragma unroll
  for (int i = 0; i < 2 * kTokens; ++i) {
    const float sum = warp_sum<4>(sums[i % 2][i / 2]);
    if (lane % 4 == 0)
      of_warp[warp % kSplit][i / 2][warp / kSplit * kWarpRows + i % 2 * 8 + lane / 4] = sum;
  }
  __syncthreads();
#pragma unroll 1
  for (unsigned i = threadIdx.x; i < kRows * kTokens; i += kWarps * kWarp) {
    const int row = i % kRows, token = i / kRows;
    float sum = 0;
#pragma unroll
    for (const auto& part : of_warp) sum += part[token][row];
    if (row < rows && token < tokens) out[token * stride + row] = narrow<T>(sum);
  }
}

/// A block streams tiles of weights through `kStages` buffers. `kSplit` of its warps lie side by
/// side along a row, and the rest take further rows.
template <class D, class T, int kTokens, int kWarps, int kSplit, int kStages, int kBlocks>
__global__ __launch_bounds__(kWarps* kWarp,
                             kBlocks) void matvec(const __grid_constant__ MatvecArgs args) {
  constexpr int kThreads = kWarps * kWarp, kRows = kWarps / kSplit * kWarpRows;
  using Tile = StagedTile<D, kRows, kSplit * kWarpColumns, kThreads>;
  extern __shared__ uint4 stages[];
  const Products& p = args.products;
  const unsigned warp = threadIdx.x / kWarp, lane = threadIdx.x % kWarp;

  int product = blockIdx.x;
  const int64_t first_token = int64_t{args.token_groups.split(product)} * kTokens;
  const int64_t first_row = int64_t{args.row_groups.split(product)} * (args.tiles * kRows);
  const int rows = min(p.n - first_row, int64_t{args.tiles * kRows});
  if (p.gathered) await_inputs();
  const Factors factors = p.factors(product);
  const Packed w = factors.w.from_row(first_row);
  TileFeed<Tile, kRows> feed(w, rows);
  const int tokens = min(p.m - first_token, int64_t{kTokens});
  const Tokens<T, kTokens> x(reinterpret_cast<const T*>(factors.x) + first_token * p.x_stride,
                             p.x_stride, tokens, p.k);
  if (!p.gathered) {
    if (blockIdx.x < args.early_blocks) {
      if (args.early_line == 0) {
        const int count = min(rows, args.early_rows);
        if (threadIdx.x == 0) prefetch_range(w.codes, count * w.code_stride);
        if (threadIdx.x == 32) prefetch_range(w.scales, count * w.scale_stride);
        if (threadIdx.x == 64) prefetch_range(w.biases, count * w.bias_stride);
      } else {
#pragma unroll 1
        for (int row = Tile::own_row(); row < min(rows, args.early_rows); row += kRows)
          Tile::prefetch(w.from_row(row), args.early_columns, args.early_line);
      }
    }
    await_inputs();
  }

  // The buffer that is being read, and the one before it, as offsets.
  int stage = 0, spare = 0;
#pragma unroll 1
  for (; spare < (kStages - 1) * Tile::kBytes; spare += Tile::kBytes)
    feed.copy_next(shared_address(stages) + spare, args.steps);

  T* const out = static_cast<T*>(p.out) + (product * p.m + first_token) * p.n + first_row;
  const int own_row = warp / kSplit * kWarpRows + lane / 4;
  const unsigned own_run = warp % kSplit * (kWarpColumns / kRun) |
                           lane % 4 / D::kPartner * 2 * D::kPartner | lane % D::kPartner;
#pragma unroll 1
  for (int row = 0; row < rows; row += kRows) {
    const Packed upper = w.from_row(row + own_row), lower = upper.from_row(8);
    float sums[2][kTokens] = {};
#pragma unroll 1
    for (int step = 0; step < args.steps; ++step) {
      await_copies<kStages - 2>();
      __syncthreads();
      feed.copy_next(shared_address(stages) + spare, args.steps);
      const uint8_t* const tile = reinterpret_cast<const uint8_t*>(stages) + stage;
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const unsigned run = own_run | i * D::kPartner;
        add_run<D>(sums,
                   {D::fetch(Tile::row_of(tile, own_row, upper, step), run),
                    D::fetch(Tile::row_of(tile, own_row + 8, lower, step), run)},
                   x, step * (kSplit * kWarpColumns) + run * kRun);
      }
      spare = stage;
      stage = stage == (kStages - 1) * Tile::kBytes ? 0 : stage + Tile::kBytes;
    }
    store_tile<kWarps, kSplit>(sums, out + row, p.n, rows - row, tokens);
  }
}

}  // namespace brazen::cuda
