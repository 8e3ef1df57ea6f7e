#pragma once

#include "cuda/kernels/reduce/folds.cuh"
#include "cuda/kernels/reduce/packs.cuh"

namespace brazen::cuda {

/// A row that fits in a block's registers is read once. A longer one has been measured already.
template <class T>
__global__ __launch_bounds__(kMaxSoftmaxThreads) void softmax_rows(
    const __grid_constant__ SoftmaxArgs args) {
  using Fold = LogSumExp<T>;
  constexpr int kPack = kPackLength<T>, kShare = kRowShare<T>;
  const int lanes = 1 << args.lane_bits, gap = lanes * kPack;
  int64_t row = thread_number() >> args.lane_bits;
  const int64_t first =
      args.pieces.split(row) * gap * kFoldPacks + (threadIdx.x & (lanes - 1)) * kPack;
  const int64_t end = row < args.lines.count ? args.lines.length : 0;
  const T* line = start_of<T>(args.lines, row);
  await_inputs();

  float values[kShare];
  load_share(values, line, args.lines.stride, first, end, gap, Fold::neutral());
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
  const int left = max(min(end - first, int64_t{1} << 30), int64_t{0});
#pragma unroll
  for (int p = 0; p < kFoldPacks; ++p) {
    PackOf<T> pack;
#pragma unroll
    for (int i = 0; i < kPack; ++i) pack[i] = narrow<T>(values[p * kPack + i] * scale);
    if (starts_pack(results) && p * gap + kPack <= left) {
      store_pack(results + p * gap, pack);
      continue;
    }
#pragma unroll
    for (int i = 0; i < kPack; ++i) {
      if (p * gap + i < left) results[p * gap + i] = pack[i];
    }
  }
}

}  // namespace brazen::cuda
