#pragma once

#include "cuda/kernels/reduce/folds.cuh"
#include "cuda/kernels/reduce/packs.cuh"

namespace brazen::cuda {

/// A row that fits in a block's registers is read once. A longer one has been measured already.
/// Packs divide a row, and the results start on one.
template <class T, int kPack, int kPacks>
__global__ __launch_bounds__(kMaxSoftmaxThreads) void softmax_rows(
    const __grid_constant__ SoftmaxArgs args) {
  using Fold = LogSumExp<T>;
  constexpr int kShare = kPack * kPacks;
  const int lanes = 1 << args.lane_bits, gap = lanes * kPack;
  int64_t row = thread_number() >> args.lane_bits;
  const int64_t first = args.pieces.split(row) * gap * kPacks + (threadIdx.x & (lanes - 1)) * kPack;
  const int left = row < args.lines.count ? elements_left(first, args.lines.length) : 0;
  const int64_t stride = kPack > 1 ? 1 : args.lines.stride;
  const T* line = start_of<T>(args.lines, row);
  await_inputs();

  Share<T, kPack, kPacks> share(line + first * stride, gap * stride, Fold::neutral(),
                                [=](int p) { return left - p * gap; });
  auto& values = share.values;
  Exponentials whole;
  if (args.measured != nullptr) {
    whole = args.measured[row];
  } else {
    using Peak = typename Fold::Peak;
    whole.peak = combine_threads<Peak>(combine_all<Peak, kShare>(values), lanes);
  }
#pragma unroll
  for (float& value : values) value = Fold::exponential(value - whole.peak);
  if (args.measured == nullptr) {
    if (lanes > kWarp) __syncthreads();
    whole.total = combine_threads<Sum<T>>(combine_all<Sum<T>, kShare>(values), lanes);
  }
  const float scale = isfinite(whole.peak) ? 1 / whole.total : kInfinity - kInfinity;

  T* results = static_cast<T*>(args.results) + row * args.lines.length + first;
#pragma unroll
  for (int p = 0; p < kPacks; ++p) {
    Pack<T, kPack> pack;
#pragma unroll
    for (int i = 0; i < kPack; ++i) pack[i] = narrow<T>(values[p * kPack + i] * scale);
    if (p * gap < left) store_pack(results + p * gap, pack);
  }
}

}  // namespace brazen::cuda
