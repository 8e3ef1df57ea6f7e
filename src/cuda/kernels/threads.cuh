#pragma once

// How threads find their work, and work together.

#include "cuda/kernels/ptx/sync.cuh"
#include "cuda/kernels/types.cuh"

namespace brazen::cuda {

inline constexpr unsigned kAllLanes = 0xffffffffU;

/// This thread's number in a grid that has only an x axis.
__forceinline__ int64_t thread_number() {
  return static_cast<int64_t>(blockIdx.x) * blockDim.x + threadIdx.x;
}

/// The shuffle tells the compiler that this is the same for the whole warp.
__forceinline__ int warp_in_block() { return __shfl_sync(kAllLanes, threadIdx.x / kWarp, 0); }

/// Applies a shuffle of 32-bit words to a value of any type.
template <class T, class Shuffle>
__forceinline__ T shuffle_words(T value, Shuffle shuffle) {
  uint32_t words[(sizeof(T) + 3) / 4] = {};
  memcpy(words, &value, sizeof(T));
#pragma unroll
  for (uint32_t& word : words) word = shuffle(word);
  memcpy(&value, words, sizeof(T));
  return value;
}

// The whole warp must call these.

template <class T>
__forceinline__ T shuffle_from(T value, int lane) {
  return shuffle_words(value, [=](uint32_t word) { return __shfl_sync(kAllLanes, word, lane); });
}
template <class T>
__forceinline__ T shuffle_xor(T value, int mask) {
  return shuffle_words(value,
                       [=](uint32_t word) { return __shfl_xor_sync(kAllLanes, word, mask); });
}
template <class T>
__forceinline__ T shuffle_up(T value, int lanes) {
  return shuffle_words(value,
                       [=](uint32_t word) { return __shfl_up_sync(kAllLanes, word, lanes); });
}

struct Plus {
  auto operator()(auto a, auto b) const { return a + b; }
};

/// Combines each aligned run of `lanes` lanes, a power of two, in any order. All get the result.
template <int kLanes = kWarp, class T>
__forceinline__ T warp_reduce(T value, auto combine, int lanes = kLanes) {
#pragma unroll
  for (int mask = kLanes / 2; mask > 0; mask /= 2) {
    if (mask < lanes) value = combine(value, shuffle_xor(value, mask));
  }
  return value;
}

template <int kLanes = kWarp, class T>
__forceinline__ T warp_sum(T value) {
  return warp_reduce<kLanes>(value, Plus{});
}

/// Combines, in order, the values of the `before` lanes below this one, and then its own. In every
/// lane `before` is less than `lanes`.
template <class T>
__forceinline__ T warp_scan(T value, auto combine, int before, int lanes = kWarp) {
  for (int reach = 1; reach < lanes; reach *= 2) {
    const T earlier = shuffle_up(value, reach);
    if (reach <= before) value = combine(earlier, value);
  }
  return value;
}

// The whole block must call these. They may be called again at once.

/// Combines the threads along x, which are whole warps or a power of two. All get the result.
template <class T>
__forceinline__ T block_reduce(T value, T identity, auto combine) {
  __shared__ T of_warp[kWarp];
  if (blockDim.x <= kWarp) return warp_reduce(value, combine, blockDim.x);
  value = warp_reduce(value, combine);
  const int lane = threadIdx.x % kWarp, warps = blockDim.x / kWarp;
  if (lane == 0) of_warp[threadIdx.y * warps + threadIdx.x / kWarp] = value;
  __syncthreads();
  value = lane < warps ? of_warp[threadIdx.y * warps + lane] : identity;
  __syncthreads();
  return warp_reduce(value, combine);
}

template <class T>
__forceinline__ T block_sum(T value) {
  return block_reduce(value, T(0), Plus{});
}

/// The sum of the values of the threads before this one, in a block that has only an x axis.
template <class T>
__forceinline__ T block_exclusive_sum(T value) {
  __shared__ T of_warp[kWarp];
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  const T inclusive = warp_scan(value, Plus{}, lane);
  if (lane == kWarp - 1) of_warp[warp] = inclusive;
  __syncthreads();
  const T earlier = lane < warp ? of_warp[lane] : 0;
  __syncthreads();
  return warp_sum(earlier) + inclusive - value;
}

}  // namespace brazen::cuda
