#pragma once

// The binary operators of reductions and scans. Each is called on widened values, the earlier one
// first, and has a `neutral` element, which pads what is not there.

#include "cuda/kernels/reduce/packs.cuh"
#include "cuda/kernels/scalar.cuh"

namespace brazen::cuda {

template <class T, bool kHighest>
__forceinline__ T bound() {
  constexpr float kEnd = kHighest ? kInfinity : -kInfinity;
  if constexpr (kIs<T, Bool>) {
    return {kHighest};
  } else if constexpr (kIs<T, Complex>) {
    return {kEnd, kEnd};
  } else if constexpr (kIsHalf<T> || kIsReal<T>) {
    return narrow<T>(kEnd);
  } else {
    constexpr T kLowest = T(-1) < T(0) ? T(uint64_t{1} << (8 * sizeof(T) - 1)) : T(0);
    return kHighest ? T(~kLowest) : kLowest;
  }
}

template <class T>
struct Sum {
  static T neutral() { return narrow<T>(0); }
  template <class V>
  V operator()(V a, V b) const {
    return scalar::wrapping(a) + scalar::wrapping(b);
  }
};

template <class T>
struct Product {
  static T neutral() { return narrow<T>(1); }
  Wide<T> operator()(Wide<T> a, Wide<T> b) const { return scalar::times(a, b); }
};

template <class T, bool kLargest>
struct Extreme {
  static T neutral() { return bound<T, !kLargest>(); }
  Wide<T> operator()(Wide<T> a, Wide<T> b) const {
#if __CUDA_ARCH__ >= 800
    if constexpr (kIs<Wide<T>, float>) return extreme_or_nan<kLargest>(a, b);
#endif
    return kLargest ? scalar::larger(a, b) : scalar::smaller(a, b);
  }
};

template <class T>
using Max = Extreme<T, true>;
template <class T>
using Min = Extreme<T, false>;

/// The largest float, passing over NaNs.
struct NanMax {
  static float neutral() { return -kInfinity; }
  float operator()(float a, float b) const { return fmaxf(a, b); }
};

template <class T>
struct LogAddExp {
  static T neutral() { return narrow<T>(-kInfinity); }
  Wide<T> operator()(Wide<T> a, Wide<T> b) const { return apply(a, b); }
  // Too long to repeat for every element of an unrolled loop.
  __noinline__ static Wide<T> apply(Wide<T> a, Wide<T> b) { return scalar::log_add_exp(a, b); }
};

/// The elements that an operator, or anything built on one, reads.
template <class Op>
using ElementOf = decltype(Op::neutral());

}  // namespace brazen::cuda
