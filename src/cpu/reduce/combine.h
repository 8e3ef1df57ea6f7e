#pragma once

// The vector loops of reductions, scans and softmax. Values are in their compute dtypes.

#include "core/ops/reduce.h"
#include "cpu/block.h"

namespace brazen::cpu {

/// The scalar function behind each op::Combine but `mean`.
inline constexpr scalar::Function kCombineFunctions[] = {
    scalar::Function::add, scalar::Function::multiply, scalar::Function::maximum,
    scalar::Function::minimum, scalar::Function::logaddexp};
inline constexpr int kCombineCount = sizeof(kCombineFunctions) / sizeof(scalar::Function);

/// The dtype of a scan's running value. Rounding every step to float32 would lose the small terms
/// of a long sum.
constexpr Dtype carry_dtype(Dtype dtype) {
  return compute_dtype(dtype) == float32 ? float64 : compute_dtype(dtype);
}

struct CombineLoops {
  /// Combines `total` with `count` values.
  void (*fold)(void* total, const void* values, int64_t count) = nullptr;
  /// Writes the running results that follow `carry`, and updates it. `out` may be `values`.
  void (*scan)(void* out, const void* values, int64_t count, void* carry) = nullptr;
};

/// A value matches an extreme if it is equal, or NaN.
struct SearchLoops {
  /// The position of the first match, or `count`.
  int64_t (*find)(const void* values, int64_t count, const void* extreme) = nullptr;
  /// Sets `indices[i]` to `index` where `values[i]` matches `extremes[i]`.
  void (*mark)(uint32_t* indices, const void* values, const void* extremes, int64_t count,
               uint32_t index) = nullptr;
};

struct ReductionLoops {
  ByDtype<CombineLoops> combine[kCombineCount];
  ByDtype<SearchLoops> search;
};
BRAZEN_SIMD_TABLE(ReductionLoops, reduction_loops)

/// The largest value of a stretch, NaN aside, and the sum of exp(value - shift_for(peak)).
struct Exponentials {
  float peak;
  float total;
};
constexpr float shift_for(float peak) { return __builtin_isfinite(peak) ? peak : 0; }

/// The most elements that `SoftmaxLoops::measure` and `softmax` take: as floats they fit, with
/// their input and output, in the first-level cache.
inline constexpr int64_t kSoftmaxStretch = 4096;

/// These read and write the stored dtype, and may work in place.
struct SoftmaxLoops {
  Exponentials (*measure)(const void* values, int64_t count) = nullptr;
  /// Writes exp(value - shift) * scale.
  void (*weigh)(void* out, const void* values, int64_t count, float shift, float scale) = nullptr;
  void (*softmax)(void* out, const void* values, int64_t count) = nullptr;
};
BRAZEN_SIMD_TABLE(ByDtype<SoftmaxLoops>, softmax_loops)

/// For sampling from float32 logits, where a NaN counts as -inf.
struct SamplingLoops {
  float (*peak)(const float* logits, int64_t count);
  /// Writes exp(logit - peak), which is 1 for the peak even if that is infinite, and gives the sum.
  double (*weigh)(float* weights, const float* logits, int64_t count, float peak);
  /// Writes the logits that reach `floor` and -inf for the others, and counts the former.
  int64_t (*keep)(float* out, const float* logits, int64_t count, float floor);
};
BRAZEN_SIMD_TABLE(SamplingLoops, sampling_loops)

}  // namespace brazen::cpu
