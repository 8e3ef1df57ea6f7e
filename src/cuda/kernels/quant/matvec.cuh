#pragma once

// x @ W^T for a few rows of x, at the speed of reading W.

#include "cuda/kernels/quant/run_products.cuh"
#include "cuda/kernels/quant/staged.cuh"

namespace brazen::cuda {

/// Starts the copies of a block's tiles, one at a time: down its rows, and then a step along them.
/// The part of x that a tile meets comes with it, unless the readers have kept it from the first.
template <class Tile, class X, int kTokens, bool kKeepsX>
struct Feed {
  static constexpr int kTokenLanes = Tile::kThreads / kTokens;
  static constexpr int kWeightsAt = kTokens * X::kPitch, kBytes = kWeightsAt + Tile::kBytes;

  Feed(const Packed& w, int row_count, const uint8_t* x, int64_t x_stride, int x_bytes, int tokens)
      : source(Tile::source_in(w)),
        token(x + min(own_token(), tokens - 1) * x_stride + threadIdx.x % kTokenLanes * kChunk),
        token_bytes(x_bytes),
        rows(row_count) {}

  static int own_token() { return threadIdx.x / kTokenLanes; }

  template <bool kInside>
  void copy(uint32_t stage, PhaseBarrier done) const {
    const int lane = threadIdx.x % kTokenLanes;
    if (!kKeepsX || row == 0) {
      X::template copy<kTokenLanes, kInside>(stage + own_token() * X::kPitch + lane * kChunk, token,
                                             token_bytes, step, lane);
    }
    Tile::template copy<kInside>(stage + kWeightsAt, source.from_row(row), step,
                                 row + Tile::own_row() < rows, done);
  }

  void copy_next(uint32_t stage, const MatvecArgs& args, PhaseBarrier done) {
    if (step < args.inner_steps) {
      copy<true>(stage, done);
    } else if (step < args.steps) {
      copy<false>(stage, done);
    }
    commit_copies();
    row += Tile::kRows;
    if (row < rows) return;
    row = 0;
    ++step;
  }

  const Packed source;
  const uint8_t* const token;
  const int token_bytes, rows;
  unsigned row = 0, step = 0;
};

/// Sums over the four lanes that share two rows. Even lanes get the first row's, odd the second's.
__forceinline__ float sum_of_own_row(float first, float second) {
  const bool is_odd = threadIdx.x % 2 != 0;
  const float sum = (is_odd ? second : first) + shuffle_xor(is_odd ? first : second, 1);
  return sum + shuffle_xor(sum, 2);
}

/// A block streams tiles of weights through `kStages` buffers. `kSplit` of its warps lie side by
/// side along a row, and the rest take further rows.
template <class D, class T, int kTokens, int kWarps, int kSplit>
__global__ __launch_bounds__(kWarps* kWarp,
                             kResidentWarps /
                                 kWarps) void matvec(const __grid_constant__ MatvecArgs args) {
  constexpr int kThreads = kWarps * kWarp, kRows = kWarps / kSplit * kWarpRows;
  using Tile = StagedTile<D, kRows, kSplit * kWarpColumns, kThreads>;
  using X = StagedArray<kSplit * kWarpColumns * sizeof(T), kChunk, true>;
  extern __shared__ uint4 stages[];
  __shared__ float of_warp[kSplit][kTokens][kMostTiles * kRows];
  __shared__ uint64_t barriers[kStages];
  const auto barrier = [&](int stage) { return PhaseBarrier{shared_address(barriers + stage)}; };
  if constexpr (kHasCopyEngine) {
    if (threadIdx.x < kStages) barrier(threadIdx.x).prepare(kRows);
    fence_for_bulk_copies();
    __syncthreads();
  }
  const Products& p = args.products;
  const unsigned warp = threadIdx.x / kWarp, lane = threadIdx.x % kWarp;

  int product = blockIdx.x;
  const int64_t first_token = int64_t{args.token_groups.split(product)} * kTokens;
  const int64_t first_row = int64_t{args.row_groups.split(product)} * args.rows;
  const int rows = min(p.n - first_row, int64_t{args.rows});
  if (p.gathered) await_inputs();
  const Factors factors = p.factors(product);
  const Packed w = factors.w.from_row(first_row);
  const int tokens = min(p.m - first_token, int64_t{kTokens});
  const int64_t x_stride = p.x_stride * sizeof(T);
  Feed<Tile, X, kTokens, kOnTensorCores<T>> feed(w, rows, factors.x + first_token * x_stride,
                                                 x_stride, p.k * sizeof(T), tokens);
  constexpr int kStageBytes = decltype(feed)::kBytes;
  const typename Tile::Rows own_rows(warp / kSplit * kWarpRows + lane / 4, w);
  const unsigned own_run = warp % kSplit * (kWarpColumns / kRun) |
                           lane % 4 / D::kPartner * 2 * D::kPartner | lane % D::kPartner;
  float* const own_sums =
      of_warp[warp % kSplit][0] + warp / kSplit * kWarpRows + lane % 2 * 8 + lane / 4;
  if (!p.gathered) {
    if (blockIdx.x < args.early_blocks) {
#pragma unroll 1
      for (int row = Tile::own_row(); row < min(rows, args.early_rows); row += kRows)
        Tile::prefetch(w.from_row(row), args.early_columns);
    }
    await_inputs();
  }

  // The buffer that is being read, and the one before it.
  int stage = 0, spare = 0, parity = 0;
#pragma unroll 1
  for (; spare < kStages - 1; ++spare)
    feed.copy_next(shared_address(stages) + spare * kStageBytes, args, barrier(spare));

#pragma unroll 1
  for (int step = 0; step < args.steps; ++step) {
    RunOfX<D, T, kTokens> x[2];
#pragma unroll 1
    for (int row = 0; row < rows; row += kRows) {
      await_copies<kStages - 2>();
      __syncthreads();
      feed.copy_next(shared_address(stages) + spare * kStageBytes, args, barrier(spare));
      const uint8_t* const start = reinterpret_cast<const uint8_t*>(stages) + stage * kStageBytes;
      const uint8_t* const tile = start + feed.kWeightsAt;
      if (!kOnTensorCores<T> || row == 0) {
#pragma unroll
        for (int i = 0; i < 2; ++i)
          x[i].read(reinterpret_cast<const T*>(start) + (own_run + i * D::kPartner) * kRun,
                    X::kPitch / sizeof(T));
      }
      if constexpr (kHasCopyEngine) barrier(stage).await(parity);
      float sums[2][kTokens] = {};
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const unsigned run = own_run | i * D::kPartner;
        x[i].add_products(sums, {D::fetch(own_rows.at(tile, 0, step), run),
                                 D::fetch(own_rows.at(tile, 1, step), run)});
      }
#pragma unroll
      for (int token = 0; token < kTokens; ++token) {
        const float sum = sum_of_own_row(sums[0][token], sums[1][token]);
        float& total = own_sums[token * kMostTiles * kRows + row];
        if (lane % 4 < 2) total = step == 0 ? sum : total + sum;
      }
      spare = stage;
      if (++stage == kStages) stage = 0, parity ^= 1;
    }
  }

  __syncthreads();
  T* const out = static_cast<T*>(p.out) + (product * p.m + first_token) * p.n + first_row;
#pragma unroll 1
  for (int token = threadIdx.x / feed.kTokenLanes, row = threadIdx.x % feed.kTokenLanes;
       row < rows && token < tokens; row += feed.kTokenLanes) {
    float sum = 0;
#pragma unroll
    for (const auto& part : of_warp) sum += part[token][row];
    out[token * p.n + row] = narrow<T>(sum);
  }
}

}  // namespace brazen::cuda
