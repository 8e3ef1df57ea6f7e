#pragma once

// x @ W for up to four tokens, where W is packed along the output's axis. It uses the float units.

#include "cuda/kernels/epilogue/epilogue.cuh"
#include "cuda/kernels/quant/formats/formats.cuh"
#include "cuda/kernels/quant/gemv/prologue.cuh"
#include "cuda/kernels/scheduler/tiles.cuh"

namespace brazen::cuda {

/// One chunk of a token's output. A scale goes with x, and a bias is summed once for all its slots.
template <class D>
struct ChunkSums {
  void add(const DecodedChunk<D>& w, float x) {
#pragma unroll
    for (int slot = 0; slot < kChunk; ++slot)
      slots[slot] += w.level(slot) * (w.scale_bias(slot).scale * x);
#pragma unroll
    for (int i = 0; D::kHasBias && i < D::kScales; ++i)
      biases[i] += w.scale_bias(i * kChunk / 2).bias * x;
  }
  float at(int position) const {
    return slots[D::slot(position)] + biases[position * D::kScales / kChunk];
  }

  float slots[kChunk] = {}, biases[D::kScales] = {};
};

template <class D, class Prologue, class Epilogue, int kTokens>
__global__ void __launch_bounds__(kTransposedThreads, kTokens <= 2 ? 4 : 1)
    gemv_transposed(const __grid_constant__ GemvTransposedArgs args) {
  using T = typename Prologue::Element;
  // Rows whose loads are in flight together.
  constexpr int kDepth = sizeof(D) > 40 || kTokens > 2 ? 2 : 4;
  const Products& p = args.products;

  // 1. Find the block's tile of the output, and its split of k.
  const int chunks = 1 << args.chunk_shift, row_step = kTransposedThreads >> args.chunk_shift;
  int product = blockIdx.x;
  const int64_t first_token = int64_t{args.token_groups.split(product)} * kTokens;
  const int64_t first_chunk = int64_t{args.column_groups.split(product)} << args.chunk_shift;
  const int tokens = min(p.m - first_token, int64_t{kTokens});
  const int64_t chunk = first_chunk + (threadIdx.x & (chunks - 1));
  const int64_t first_row = int64_t{blockIdx.y + blockIdx.z} * args.split_rows;
  const int rows = chunk * kChunk < p.n ? min(p.k - first_row, int64_t{args.split_rows}) : 0;
  await_inputs();
  const Factors factors = p.factors(product);
  const Packed w = factors.w.from_row(first_row);
  const Prologue prologue(args.prologue, factors.x + first_token * p.x_stride * sizeof(T), tokens);

  // 2. Main loop: a thread goes down one column of chunks, over every so many of the rows.
  ChunkSums<D> sums[kTokens];
  for (int row = threadIdx.x >> args.chunk_shift; row < rows; row += kDepth * row_step) {
    D fetched[kDepth];
    float x[kDepth][kTokens];
#pragma unroll
    for (int i = 0; i < kDepth; ++i) {
      const int at = min(row + i * row_step, rows - 1);
      fetched[i] = D::fetch(w.from_row(at), chunk);
#pragma unroll
      for (int token = 0; token < kTokens; ++token) {
        const auto loaded = prologue.template load<1>(token, first_row + at);
        x[i][token] = widen(prologue.finish(loaded, token, first_row + at)[0]);
      }
    }
#pragma unroll
    for (int i = 0; i < kDepth; ++i) {
      if (row + i * row_step >= rows) continue;
#pragma unroll
      for (int token = 0; token < kTokens; ++token) sums[token].add(fetched[i], x[i][token]);
    }
  }

  // 3. Add up the threads' sums, a token at a time. A thread takes four columns of one token.
  __shared__ __align__(16) float of_thread[kTransposedThreads][kChunk + 4];
  const int own_token = threadIdx.x / (kChunk / 4) >> args.chunk_shift;
  const int column = threadIdx.x * 4 & (chunks * kChunk - 1);
  float totals[1][4] = {};
#pragma unroll
  for (int token = 0; token < kTokens && token < tokens; ++token) {
    if (token > 0) __syncthreads();
#pragma unroll
    for (int i = 0; i < kChunk; ++i) of_thread[threadIdx.x][i] = sums[token].at(i);
    __syncthreads();
    if (token != own_token) continue;
#pragma unroll 8
    for (int other = column / kChunk; other < kTransposedThreads; other += chunks) {
      const auto four = load_pack<4>(of_thread[other] + column % kChunk);
#pragma unroll
      for (int i = 0; i < 4; ++i) totals[0][i] += four[i];
    }
  }

  // 4. Split-K, and the epilogue.
  if (merge_splits<kTransposedThreads, 16>(totals, args.partials, blockIdx.x, blockIdx.y,
                                           gridDim.y) &&
      own_token < tokens) {
    const int64_t row = (blockIdx.z * p.count + product) * p.m + first_token;
    Epilogue(args.epilogue, row, first_chunk * kChunk)(own_token, column,
                                                       bit_cast<Pack<float, 4>>(totals));
  }
}

/// For more splits than one block can add quickly. A block takes a warp's width of the output, and
/// each warp every so many splits.
template <class Epilogue>
__global__ void __launch_bounds__(kAddSplitsThreads)
    add_splits(const __grid_constant__ AddSplitsArgs args) {
  constexpr int kWarps = kAddSplitsThreads / kWarp;
  __shared__ float of_warp[kWarps][kWarp];
  const int warp = threadIdx.x / kWarp, lane = threadIdx.x % kWarp;
  const int64_t size = args.epilogue.rows * args.epilogue.columns;
  int64_t at = min(int64_t{blockIdx.x} * kWarp + lane, size);
  await_inputs();
  float sum[1][1];
  sum_splits<1, 8>(sum, args.partials + warp * size + at, kWarps * size,
                   at < size ? (args.splits - warp + kWarps - 1) / kWarps : 0);
  of_warp[warp][lane] = sum[0][0];
  __syncthreads();
  if (warp > 0) return;
  for (int i = 1; i < kWarps; ++i) sum[0][0] += of_warp[i][lane];
  const int64_t column = args.columns.split(at);
  Epilogue(args.epilogue, at, column)(0, 0, Pack<float, 1>{sum[0][0]});
}

}  // namespace brazen::cuda
