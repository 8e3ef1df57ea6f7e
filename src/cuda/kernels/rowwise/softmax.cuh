#pragma once

#include "cuda/kernels/reduce/reducers.cuh"
#include "cuda/kernels/rowwise/args.h"

namespace brazen::cuda {

/// A row that fits in a block's registers is read once. A longer one has been measured already.
/// Packs divide a row, and the results start on one.
template <class T, int kPack, int kPacks>
__global__ __launch_bounds__(kMaxSoftmaxThreads) void softmax(
    const __grid_constant__ SoftmaxArgs args) {
  int64_t row = row_number();
  const int gap = blockDim.x * kPack;
  const int64_t first = args.splits.split(row) * gap * kPacks + threadIdx.x * kPack;
  const PackLayout layout(first, gap, row < args.rows.count ? args.rows.length : 0);
  const T* line = args.rows.start<T>(row);
  await_inputs();

  const auto packs =
      load_packs<kPack, kPacks>(line, args.rows.stride, layout, LogSumExp<T>::neutral());
  const bool is_measured = args.measured != nullptr;
  const OnlineSoftmax whole = is_measured ? args.measured[row] : OnlineSoftmax::empty();
  auto values = packs.widened();
  OnlineSoftmax own = whole;
  own.update<kPack * kPacks>(
      [&](int i) -> float& { return values[i]; }, typename LogSumExp<T>::Exp{},
      [&](float max) { return is_measured ? whole.max : block_reduce(max, whole.max, Fmax{}); });
  const float sum = is_measured ? whole.sum : block_sum(own.sum);
  const float scale = softmax_scale(sum);
  store_packs<kPack, kPacks>(static_cast<T*>(args.out) + row * args.rows.length, layout,
                             [&](int i) { return values[i] * scale; });
}

}  // namespace brazen::cuda
