#pragma once

// The online softmax of softmax, logsumexp, cross-entropy and attention: one pass keeps the largest
// score so far, and the sum of the exponentials relative to it. `exp` is the caller's exponential.

#include "cuda/kernels/reduce/packs.cuh"

namespace brazen::cuda {

inline constexpr float kLargestFloat = 0x1.fffffep127F;
inline constexpr float kLog2E = 0x1.715476p0F;

/// exp(scale * x) in two instructions.
struct FastExp {
  __forceinline__ explicit FastExp(float scale = 1) : slope(scale * kLog2E) {}
  float operator()(float x) const { return quick_exp2(x * slope); }
  float slope;
};

struct Fmax {
  float operator()(float a, float b) const { return fmaxf(a, b); }
};

struct alignas(8) OnlineSoftmax {
  /// The maximum starts finite, so that a score of minus infinity makes no NaN.
  static OnlineSoftmax empty() { return {-kLargestFloat, 0}; }

  /// Moves to a larger maximum, and gives the factor that rescales what was relative to the old.
  __forceinline__ float raise(float larger, auto exp) {
    const float factor = exp(max - larger);
    *this = {larger, sum * factor};
    return factor;
  }

  /// Takes in each `score(i)`, overwrites it with its exponential, and gives the factor. With
  /// `agree(max)` the threads of a row settle on one maximum. Each keeps its own part of the sum.
  template <int kCount>
  __forceinline__ float update(auto score, auto exp, auto agree) {
    const float factor = raise(agree(fmaxf(max, thread_reduce<kCount>(score, Fmax{}))), exp);
    sum += thread_reduce<kCount>([&](int i) { return score(i) = exp(score(i) - max); }, Plus{});
    return factor;
  }

  /// For a thread on its own. A score of infinity makes the sum infinite, and not NaN.
  template <int kCount>
  __forceinline__ void update(auto score, auto exp) {
    update<kCount>(score, exp, [](float own) { return fminf(own, kLargestFloat); });
  }

  /// Its addition is never contracted, so that kernels with and without that option agree.
  __forceinline__ OnlineSoftmax merged(OnlineSoftmax other, auto exp) const {
    const float larger = fmaxf(max, other.max);
    return {larger, __fadd_rn(sum * exp(max - larger), other.sum * exp(other.max - larger))};
  }

  float max, sum;
};

/// What turns exponentials into probabilities. It is NaN if their sum is not finite.
__forceinline__ float softmax_scale(float sum) {
  return sum < kInfinity ? 1 / sum : kInfinity - kInfinity;
}

}  // namespace brazen::cuda
