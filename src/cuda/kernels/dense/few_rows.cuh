#pragma once

#include "cuda/kernels/dense/product.cuh"

namespace brazen::cuda {

/// The product of at most kRows rows, as in decoding, which only has to stream b. A block takes one
/// run of columns. Both factors are dense in depth, in whole aligned chunks of 16 bytes.
template <class T, int kRows>
__global__ __launch_bounds__(kFewRowsThreads) void few_rows_product(
    const __grid_constant__ ProductArgs args) {
  constexpr int kChunk = 16 / sizeof(T), kWarps = kFewRowsThreads / kWarp;
  __shared__ Run<float> of_warp[kWarps][kRows];
  const Operands& x = args.operands;
  int64_t index = blockIdx.x;
  const int64_t column = x.tiles[1].split(index) * kRun;
  // Lines past the end repeat the last, so that the loop needs no test.
  const auto line = [&](int side, int64_t at) {
    return matrix_at<const T>(x.factors[side], x.batch, index) +
           (at < x.lines[side] ? at : x.lines[side] - 1) * x.factors[side].strides[0];
  };
  const T *rows[kRows], *columns[kRun];
#pragma unroll
  for (int i = 0; i < kRows; ++i) rows[i] = line(0, i);
#pragma unroll
  for (int j = 0; j < kRun; ++j) columns[j] = line(1, column + j);
  await_inputs();

  Run<float> sums[kRows] = {};
#pragma unroll 2
  for (int k = threadIdx.x * kChunk; k < x.depth; k += kFewRowsThreads * kChunk) {
    Pack<T, kChunk> right[kRun];
#pragma unroll
    for (int j = 0; j < kRun; ++j) right[j] = load_pack<kChunk>(columns[j] + k);
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const Pack<T, kChunk> left = load_pack<kChunk>(rows[i] + k);
#pragma unroll
      for (int at = 0; at < kRun * kChunk; ++at) {
        sums[i][at % kRun] += widen(left[at / kRun]) * widen(right[at % kRun][at / kRun]);
      }
    }
  }
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    for (float& sum : sums[i].items) sum = warp_sum(sum);
    if (threadIdx.x % kWarp == 0) of_warp[threadIdx.x / kWarp][i] = sums[i];
  }
  __syncthreads();
  if (threadIdx.x >= kRows) return;
  Run<float> total = {};
#pragma unroll
  for (int at = 0; at < kRun * kWarps; ++at)
    total[at % kRun] += of_warp[at / kRun][threadIdx.x][at % kRun];
  Finisher<T>(args, static_cast<T*>(x.out.data), index, 0, column)(threadIdx.x, 0, total);
}

}  // namespace brazen::cuda
