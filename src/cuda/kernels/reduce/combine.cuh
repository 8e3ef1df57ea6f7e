#pragma once

// The ways to combine elements. Each has a `neutral` element, which pads what is not there, and a
// `combine` that takes widened values, the earlier one first.

#include "cuda/kernels/scalar.cuh"
#include "cuda/kernels/threads.cuh"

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
  using Element = T;
  static T neutral() { return narrow<T>(0); }
  template <class V>
  static V combine(V a, V b) {
    return scalar::wrapping(a) + scalar::wrapping(b);
  }
};

template <class T>
struct Product {
  using Element = T;
  static T neutral() { return narrow<T>(1); }
  template <class V>
  static V combine(V a, V b) {
    return scalar::times(a, b);
  }
};

template <class T, bool kLargest>
struct Extreme {
  using Element = T;
  static T neutral() { return bound<T, !kLargest>(); }
  template <class V>
  static V combine(V a, V b) {
#if __CUDA_ARCH__ >= 800
    if constexpr (kIs<V, float>) return extreme_or_nan<kLargest>(a, b);
#endif
    return kLargest ? scalar::larger(a, b) : scalar::smaller(a, b);
  }
};

template <class T>
using Max = Extreme<T, true>;
template <class T>
using Min = Extreme<T, false>;

template <class T>
struct LogAddExp {
  using Element = T;
  static T neutral() { return narrow<T>(-kInfinity); }
  // Too long to repeat for every element of an unrolled loop.
  template <class V>
  __noinline__ static V combine(V a, V b) {
    return scalar::log_add_exp(a, b);
  }
};

/// Combines each aligned run of `lanes` lanes, a power of two up to a warp. All get the result.
template <class Op, class State>
__forceinline__ State combine_lanes(State state, int lanes) {
#pragma unroll 1
  for (int mask = 1; mask < lanes; mask *= 2) {
    const State other = shuffle_xor(state, mask);
    const bool is_later = (threadIdx.x & mask) != 0;
    state = Op::combine(is_later ? other : state, is_later ? state : other);
  }
  return state;
}

/// The same for runs of up to a block. Two calls need a barrier between them.
template <class Op, class State>
__forceinline__ State combine_threads(State state, int threads) {
  __shared__ State of_warp[kWarp];
  state = combine_lanes<Op>(state, min(threads, kWarp));
  if (threads <= kWarp) return state;
  const int warps = threads / kWarp, warp = threadIdx.x / kWarp;
  if (threadIdx.x % kWarp == 0) of_warp[warp] = state;
  __syncthreads();
  return combine_lanes<Op>(of_warp[(warp & -warps) + (threadIdx.x & (warps - 1))], warps);
}

}  // namespace brazen::cuda
