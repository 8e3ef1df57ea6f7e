#pragma once

#include "cuda/kernels/fast/rows.cuh"

namespace brazen::cuda {

/// The sum of exp(logit - shift) over a row, found in one pass. The shift is the largest logit, but
/// stays finite.
struct Exponentials {
  template <class T>
  __forceinline__ Exponentials(const T* row, int64_t length) {
    visit_row(row, length, {}, true, [&](int64_t, const auto& values) {
      float largest = shift;
#pragma unroll
      for (const float value : values.items) largest = fmaxf(largest, value);
      move_to(fminf(largest, kLargestFloat));
      float part = 0;
#pragma unroll
      for (const float value : values.items) part += of(value);
      total += part;
    });
    move_to(team_reduce(shift, -kLargestFloat, [](float a, float b) { return fmaxf(a, b); }));
    total = team_sum(total);
  }

  __forceinline__ float of(float logit) const { return quick_exp2((logit - shift) * kLog2E); }
  __forceinline__ void move_to(float larger) {
    total *= quick_exp2((shift - larger) * kLog2E);
    shift = larger;
  }

  float shift = -kLargestFloat, total = 0;
};

/// The class, or -1 if the target is ignored or out of range.
__forceinline__ int64_t target_of(const CrossEntropyArgs& args, int64_t row) {
  const int64_t target = integer_of_row(args.targets, row);
  if (target == args.ignored) return -1;
  if (target < -args.classes || target >= args.classes) {
    args.fault.raise();
    return -1;
  }
  return target < 0 ? target + args.classes : target;
}

template <class T>
__global__ __launch_bounds__(kMaxRowThreads) void cross_entropy(
    const __grid_constant__ CrossEntropyArgs args) {
  const int64_t row = team_number();
  const T* logits = args.logits.row<T>(row);
  const Exponentials exponentials(logits, row < args.rows ? args.classes : 0);
  if (row >= args.rows || threadIdx.x != 0) return;
  const int64_t target = target_of(args, row);
  static_cast<float*>(args.out)[row] =
      target < 0 ? 0 : logf(exponentials.total) + (exponentials.shift - widen(logits[target]));
}

/// The output may be the logits.
template <class T>
__global__ __launch_bounds__(kMaxRowThreads) void cross_entropy_backward(
    const __grid_constant__ CrossEntropyArgs args) {
  const int64_t row = team_number();
  const T* logits = args.logits.row<T>(row);
  const Exponentials exponentials(logits, row < args.rows ? args.classes : 0);
  if (row >= args.rows) return;
  const int64_t target = target_of(args, row);
  const float cotangent = args.cotangent[row], factor = cotangent / exponentials.total;
  const bool counts = target >= 0 && cotangent != 0;
  T* out = static_cast<T*>(args.out) + row * args.classes;
  const bool in_packs =
      (reinterpret_cast<uintptr_t>(out) - reinterpret_cast<uintptr_t>(logits)) % 16 == 0;
  visit_row(
      logits, args.classes, {}, in_packs, [&]<int kWidth>(int64_t at, Pack<float, kWidth> values) {
        const int hit = min(static_cast<uint64_t>(target - at), uint64_t{kWidth});
#pragma unroll
        for (int i = 0; i < kWidth; ++i) {
          values[i] = (exponentials.of(values[i]) - (i == hit ? exponentials.total : 0)) * factor;
        }
        store_narrowed(out + at, counts ? values : Pack<float, kWidth>{});
      });
}

}  // namespace brazen::cuda
