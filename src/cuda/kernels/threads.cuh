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

/// Combines each aligned run of `kLanes` lanes. All of them get the result.
template <int kLanes = kWarp, class T, class Combine>
__forceinline__ T warp_reduce(T value, Combine combine) {
#pragma unroll
  for (int mask = kLanes / 2; mask > 0; mask /= 2) value = combine(value, shuffle_xor(value, mask));
  return value;
}

template <int kLanes = kWarp, class T>
__forceinline__ T warp_sum(T value) {
  return warp_reduce<kLanes>(value, [](T a, T b) { return a + b; });
}

/// Combines a value from every thread of a block of whole warps along x. All of them get the
/// result. It may be called again at once.
template <class T, class Combine>
__forceinline__ T block_reduce(T value, T identity, Combine combine) {
  __shared__ T of_warp[kWarp];
  const int lane = threadIdx.x % kWarp;
  value = warp_reduce(value, combine);
  if (lane == 0) of_warp[threadIdx.x / kWarp] = value;
  __syncthreads();
  value = lane < blockDim.x / kWarp ? of_warp[lane] : identity;
  __syncthreads();
  return warp_reduce(value, combine);
}

template <class T>
__forceinline__ T block_sum(T value) {
  return block_reduce(value, T(0), [](T a, T b) { return a + b; });
}

}  // namespace brazen::cuda
