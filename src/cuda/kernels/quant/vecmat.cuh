#pragma once

// x @ W for a few rows of x, where W is packed along the output's axis.

#include "cuda/kernels/quant/decoders.cuh"
#include "cuda/kernels/quant/few_rows_args.h"
#include "cuda/kernels/threads.cuh"

namespace brazen::cuda {

/// One run of the output, for each of a few rows of x. A line's scale goes with x, and its bias is
/// summed once for all its slots.
template <class D, int kTokens>
struct RunSums {
  void add(const typename D::Raw& raw, const float (&xs)[kTokens]) {
#pragma unroll
    for (int token = 0; token < kTokens; ++token) {
#pragma unroll
      for (int slot = 0; slot < kRun; ++slot)
        slots[token][slot] +=
            level_of_slot<D>(raw, slot) * (line_of_slot<D>(raw, slot).scale * xs[token]);
#pragma unroll
      for (int i = 0; D::kHasBias && i < D::kLines; ++i)
        biases[token][i] += D::line(raw, i).bias * xs[token];
    }
  }
  float at(int token, int position) const {
    return slots[token][D::slot(position)] + biases[token][position * D::kLines / kRun];
  }

  float slots[kTokens][kRun] = {}, biases[kTokens][D::kLines] = {};
};

/// A thread goes down one column of runs, over every so many of the block's rows.
template <class D, class T, int kTokens>
__global__ __launch_bounds__(kVecmatThreads) void vecmat(const __grid_constant__ VecmatArgs args) {
  // Rows whose loads are in flight together.
  constexpr int kDepth = sizeof(typename D::Raw) > 40 || kTokens > 2 ? 2 : 4;
  __shared__ float of_thread[kVecmatThreads][kRun + 1];
  const Products& p = args.products;
  const int runs = 1 << args.run_shift, row_step = kVecmatThreads >> args.run_shift;
  int product = blockIdx.x;
  const int64_t first_token = int64_t{args.token_groups.split(product)} * kTokens;
  const int64_t first_run = int64_t{args.column_groups.split(product)} << args.run_shift;
  const int share = args.shares.split(product);
  const int tokens = min(p.m - first_token, int64_t{kTokens});
  const int64_t run = first_run + (threadIdx.x & (runs - 1));
  const int64_t first_row = share * args.share_rows;
  const int rows = run * kRun < p.n ? min(p.k - first_row, args.share_rows) : 0;
  await_inputs();

  const Factors factors = p.factors(product);
  const Packed w = factors.w.from_row(first_row);
  const T* x = reinterpret_cast<const T*>(factors.x) + first_token * p.x_stride + first_row;
  RunSums<D, kTokens> sums;
  for (int row = threadIdx.x >> args.run_shift; row < rows; row += kDepth * row_step) {
    typename D::Raw raw[kDepth];
    float xs[kDepth][kTokens];
#pragma unroll
    for (int i = 0; i < kDepth; ++i) {
      const int at = min(row + i * row_step, rows - 1);
      raw[i] = D::fetch(w.from_row(at), run);
#pragma unroll
      for (int token = 0; token < kTokens; ++token)
        xs[i][token] = widen(x[min(token, tokens - 1) * p.x_stride + at]);
    }
#pragma unroll
    for (int i = 0; i < kDepth; ++i) {
      if (row + i * row_step < rows) sums.add(raw[i], xs[i]);
    }
  }

  const int columns = min(p.n - first_run * kRun, int64_t{runs * kRun});
#pragma unroll
  for (int token = 0; token < kTokens; ++token) {
    if (token >= tokens) break;
#pragma unroll
    for (int i = 0; i < kRun; ++i) of_thread[threadIdx.x][i] = sums.at(token, i);
    __syncthreads();
    const int64_t first =
        ((share * p.count + product) * p.m + first_token + token) * p.n + first_run * kRun;
#pragma unroll 1
    for (int column = threadIdx.x; column < columns; column += kVecmatThreads) {
      float sum = 0;
#pragma unroll 8
      for (int i = column / kRun; i < kVecmatThreads; i += runs) sum += of_thread[i][column % kRun];
      if (args.partial != nullptr) {
        args.partial[first + column] = sum;
      } else {
        static_cast<T*>(p.out)[first + column] = narrow<T>(sum);
      }
    }
    __syncthreads();
  }
}

/// A block takes a warp's width of elements, and each warp every so many shares.
template <class T>
__global__ __launch_bounds__(kSumThreads) void sum_shares(
    const __grid_constant__ SumSharesArgs args) {
  constexpr int kWarps = kSumThreads / kWarp;
  __shared__ float of_warp[kWarps][kWarp];
  const int warp = threadIdx.x / kWarp, lane = threadIdx.x % kWarp;
  const int64_t at = int64_t{blockIdx.x} * kWarp + lane;
  await_inputs();
  float sum = 0;
  if (at < args.size) {
#pragma unroll 4
    for (int share = warp; share < args.shares; share += kWarps)
      sum += args.partial[share * args.size + at];
  }
  of_warp[warp][lane] = sum;
  __syncthreads();
  if (warp > 0 || at >= args.size) return;
  for (int i = 1; i < kWarps; ++i) sum += of_warp[i][lane];
  static_cast<T*>(args.out)[at] = narrow<T>(sum);
}

}  // namespace brazen::cuda
