#pragma once

#include "cuda/kernels/dense/fp8_args.h"
#include "cuda/kernels/threads.cuh"
#include "quant/fp8_scale.h"
#if __CUDA_ARCH__ < 890
#include "cuda/kernels/scalar.cuh"
#endif

namespace brazen::cuda {

/// Calls `use(position, values)` for each of this thread's packs. Several loads are in flight.
template <class T>
__forceinline__ void for_own_packs(const T* row, int64_t length, auto use) {
  const int stride = blockDim.x * kFp8Pack;
#pragma unroll 1
  for (int64_t first = threadIdx.x * kFp8Pack; first < length; first += kFp8HeldPacks * stride) {
    Pack<T, kFp8Pack> packs[kFp8HeldPacks];
#pragma unroll
    for (int p = 0; p < kFp8HeldPacks; ++p) {
      const int64_t at = first + p * stride;
      packs[p] = load_pack<kFp8Pack>(row + (at < length ? at : first));
    }
#pragma unroll
    for (int p = 0; p < kFp8HeldPacks; ++p) {
      if (first + p * stride < length) use(first + p * stride, widen_pack(packs[p]));
    }
  }
}

__forceinline__ uint16_t encode_e4m3_pair(float low, float high) {
#if __CUDA_ARCH__ >= 890
  return e4m3_pair(low, high);
#else
  return scalar::encode_e4m3(low) | scalar::encode_e4m3(high) << 8;
#endif
}

/// A block takes a row, and reads it for the second time from its cache.
template <class T>
__global__ __launch_bounds__(kFp8MaxThreads) void quantize_fp8(
    const __grid_constant__ QuantizeFp8Args args) {
  const T* row = static_cast<const T*>(args.x) + blockIdx.x * args.length;
  auto* codes = reinterpret_cast<uint16_t*>(args.codes + blockIdx.x * args.length);
  await_inputs();
  unsigned largest = 0;
  for_own_packs(row, args.length, [&](int64_t, Pack<float, kFp8Pack> values) {
#pragma unroll
    for (int i = 0; i < kFp8Pack; ++i) largest = max(largest, quant::magnitude_bits(values[i]));
  });
  largest = block_reduce(largest, 0U, [](unsigned a, unsigned b) { return max(a, b); });
  const float scale = quant::fp8_scale(largest), factor = 1 / scale;
  if (threadIdx.x == 0) static_cast<BFloat*>(args.scales)[blockIdx.x] = narrow<BFloat>(scale);
  for_own_packs(row, args.length, [&](int64_t at, Pack<float, kFp8Pack> values) {
    Pack<uint16_t, kFp8Pack / 2> pairs;
#pragma unroll
    for (int i = 0; i < kFp8Pack / 2; ++i) {
      pairs[i] = encode_e4m3_pair(values[2 * i] * factor, values[2 * i + 1] * factor);
    }
    store_pack(codes + at / 2, pairs);
  });
}

}  // namespace brazen::cuda
