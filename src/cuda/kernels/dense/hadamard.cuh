#pragma once

// The Walsh-Hadamard transform, as one butterfly for each bit of an element's index.

#include "cuda/kernels/dense/transform_args.h"
#include "cuda/kernels/threads.cuh"

namespace brazen::cuda {

inline constexpr int kThreadValues = 1 << kThreadBits;

/// Combines the low `bits` bits of the index of a thread's own values, but no more than kMost.
template <int kMost>
__forceinline__ void butterflies(float (&values)[kThreadValues], int bits) {
#pragma unroll
  for (int bit = 0; bit < kMost; ++bit) {
    if (bit >= bits) return;
#pragma unroll
    for (int low = 0; low < kThreadValues; ++low) {
      if (low >> bit & 1) continue;
      const float a = values[low], b = values[low | 1 << bit];
      values[low] = a + b;
      values[low | 1 << bit] = a - b;
    }
  }
}

/// The low bits, within the stretch that a block holds: three in each thread's packs, five across a
/// warp, and five more in each thread after an exchange. The source is aligned to 16 bytes.
template <class In, class Out>
__global__ __launch_bounds__(kTransformThreads) void hadamard_within(
    const __grid_constant__ HadamardArgs args) {
  constexpr int kPack = 8;
  __shared__ alignas(16) float exchanged[1 << kBlockBits];
  const int64_t start = int64_t{blockIdx.x} << kBlockBits, room = args.size - start;
  const In* source = static_cast<const In*>(args.source) + start;
  const auto pack_at = [](int i) -> int { return i * kTransformThreads + threadIdx.x * kPack; };
  float values[kThreadValues];
  await_inputs();
#pragma unroll
  for (int i = 0; i < kThreadValues; i += kPack) {
    Pack<In, kPack> pack = {};
    if (pack_at(i) + kPack <= room) {
      pack = load_pack<kPack>(source + pack_at(i));
    } else {
#pragma unroll
      for (int j = 0; j < kPack; ++j) {
        if (pack_at(i) + j < room) pack[j] = source[pack_at(i) + j];
      }
    }
#pragma unroll
    for (int j = 0; j < kPack; ++j) values[i + j] = widen(pack[j]);
  }
  butterflies<3>(values, args.bits);
#pragma unroll 1
  for (int bit = 0; bit < min(args.bits - 3, 5); ++bit) {
    const float sign = threadIdx.x >> bit & 1 ? -1 : 1;
#pragma unroll
    for (float& value : values) value = shuffle_xor(value, 1 << bit) + sign * value;
  }
#pragma unroll
  for (int i = 0; i < kThreadValues; i += 4) {
    store_pack(exchanged + pack_at(i / kPack * kPack) + i % kPack,
               Pack<float, 4>{values[i], values[i + 1], values[i + 2], values[i + 3]});
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kThreadValues; ++i)
    values[i] = exchanged[i * kTransformThreads + threadIdx.x];
  butterflies<kThreadBits>(values, args.bits - 8);
#pragma unroll
  for (int i = 0; i < kThreadValues; ++i) {
    const int at = i * kTransformThreads + threadIdx.x;
    if (at < room)
      static_cast<Out*>(args.destination)[start + at] = narrow<Out>(values[i] * args.scale);
  }
}

/// Up to five higher bits, of a float32 source that may be the destination.
template <class Out>
__global__ __launch_bounds__(kTransformThreads) void hadamard_across(
    const __grid_constant__ HadamardArgs args) {
  const int64_t apart = int64_t{1} << args.first_bit, low = thread_number() & (apart - 1);
  const int64_t first = (thread_number() - low) * kThreadValues + low;
  float values[kThreadValues];
#pragma unroll
  for (int i = 0; i < kThreadValues; ++i) {
    const int64_t at = first + i * apart;
    values[i] = at < args.size ? static_cast<const float*>(args.source)[at] : 0;
  }
  butterflies<kThreadBits>(values, args.bits);
#pragma unroll
  for (int i = 0; i < kThreadValues; ++i) {
    const int64_t at = first + i * apart;
    if (at < args.size)
      static_cast<Out*>(args.destination)[at] = narrow<Out>(values[i] * args.scale);
  }
}

}  // namespace brazen::cuda
