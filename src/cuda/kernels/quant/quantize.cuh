#pragma once

// The CPU's own encoders, compiled with no fused multiply and add, so that they give its bytes.

#include "cuda/kernels/quant/formats/formats.cuh"
#include "cuda/kernels/quant/quantize_args.h"
#include "cuda/kernels/quant/shared_range.cuh"
#include "quant/encode_blocks.h"
#include "quant/encode_streams.h"

namespace brazen::cuda {

template <class T>
__forceinline__ void widen_eight(const T* source, float* values) {
  const auto pack = load_pack<quant::kStreamCodes>(source);
#pragma unroll
  for (int i = 0; i < quant::kStreamCodes; ++i) values[i] = widen(pack[i]);
}

/// A thread takes eight values, and the lanes of a group agree on its scale.
template <class D, class T>
__global__ __launch_bounds__(kQuantizeThreads) void quantize_stream(
    const __grid_constant__ QuantizeArgs args) {
  constexpr int kBits = D::Levels::kCodeBits, kLanes = D::kGroup / quant::kStreamCodes;
  const int64_t thread = thread_number(), first = thread * quant::kStreamCodes;
  float values[quant::kStreamCodes] = {};
  await_inputs();
  if (first < args.size) widen_eight(static_cast<const T*>(args.values) + first, values);
  const quant::Range range = shared_range(values, kLanes);
  if (first >= args.size) return;

  constexpr int kAtOnce = alignment_of(kBits);
  Pack<uint8_t, kAtOnce> packed[kBits / kAtOnce];
  const bool leads = thread % kLanes == 0;
  if constexpr (D::kHasBias) {
    const quant::ScaleBias scale_bias = quant::affine_scale_bias(range, kBits);
    quant::pack_affine(kBits, scale_bias, values, reinterpret_cast<uint8_t*>(packed));
    if (leads) static_cast<T*>(args.scales)[thread / kLanes] = narrow<T>(scale_bias.scale);
    if (leads) static_cast<T*>(args.biases)[thread / kLanes] = narrow<T>(scale_bias.bias);
  } else {
    const quant::SmallFloatGroup group(
        kBits, !kIs<D, mode::nvfp4>, range,
        args.global_scale != nullptr ? *args.global_scale : quant::kGlobalScaleUnit,
        [](float value) { return widen(narrow<T>(value)); });
    group.pack(values, reinterpret_cast<uint8_t*>(packed));
    if (leads) static_cast<uint8_t*>(args.scales)[thread / kLanes] = group.scale_code();
  }
#pragma unroll
  for (int i = 0; i < kBits; i += kAtOnce)
    store_pack(args.packed + thread * kBits + i, packed[i / kAtOnce]);
}

/// A thread searches for one GGUF block.
template <class D, class T>
__global__ __launch_bounds__(kSearchThreads) void quantize_block(
    const __grid_constant__ QuantizeArgs args) {
  using Block = typename D::Block;
  constexpr quant::Scheme kScheme = quant::kScheme<Block>;
  const int64_t first = thread_number() * Block::kLength;
  await_inputs();
  if (first >= args.size) return;
  // On the stack they would make the driver set memory aside for every thread that the GPU can
  // hold.
  __shared__ float of_thread[kSearchThreads][Block::kLength + 1];
  float* const values = of_thread[threadIdx.x];
#pragma unroll 4
  for (int i = 0; i < Block::kLength; i += quant::kStreamCodes)
    widen_eight(static_cast<const T*>(args.values) + first + i, values + i);
  const float* importance = args.importance;
  if (importance != nullptr)
    importance += first / args.columns / args.rows * args.columns + first % args.columns;
  Block block{};
  quant::pack(quant::fit_block(kScheme, values, importance, values), block);
  reinterpret_cast<Block*>(args.packed)[thread_number()] = block;
}

}  // namespace brazen::cuda
