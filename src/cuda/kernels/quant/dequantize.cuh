#pragma once

#include "cuda/kernels/quant/dequantize_args.h"
#include "cuda/kernels/quant/formats/formats.cuh"
#include "cuda/kernels/threads.cuh"

namespace brazen::cuda {

template <class T>
__forceinline__ float2 rounded_to(float low, float high) {
  if constexpr (kIsHalf<T>) {
    return widen_pair<T>(narrow_pair<T>(low, high));
  } else {
    return {low, high};
  }
}

/// The values at a position and the next.
template <class D, bool kRoundsAsScales>
__forceinline__ float2 values_at(const DecodedChunk<D>& chunk, int position) {
  const int low = D::slot(position), high = D::slot(position + 1);
  if constexpr (kRoundsAsScales) {
    const auto [scale, bias] = chunk.scale_bias(0);
    const float2 steps = rounded_to<typename D::Scale>(__fmul_rn(scale, chunk.level(low)),
                                                       __fmul_rn(scale, chunk.level(high)));
    return rounded_to<typename D::Scale>(steps.x + bias, steps.y + bias);
  } else {
    return {chunk.value(low), chunk.value(high)};
  }
}

/// Finds the weights for a row of the output. Gives false for an id that is not in the table.
__forceinline__ bool find_row(const DequantizeArgs& args, int64_t row, Packed& w) {
  if (args.ids.data == nullptr) {
    args.walk.visit(row, [&](int axis, int64_t at) {
      w.codes += at * args.steps[0].along[axis];
      w.scales += at * args.steps[1].along[axis];
      w.biases += at * args.steps[2].along[axis];
    });
    return true;
  }
  const int64_t id = args.ids[args.walk.offset(row, args.steps[0])];
  if (id < -w.rows || id >= w.rows) {
    args.fault.raise();
    return false;
  }
  w = w.from_row(id < 0 ? id + w.rows : id);
  return true;
}

/// A thread decodes one chunk. Its warp trades them, so that stores fill whole cache lines.
template <class D, class T, bool kRoundsAsScales>
__global__ __launch_bounds__(kDequantizeThreads) void dequantize(
    const __grid_constant__ DequantizeArgs args) {
  constexpr int kAtOnce = 16 / sizeof(T), kPieces = kChunk / kAtOnce;
  __shared__ uint4 of_thread[kDequantizeThreads][kPieces + 1];
  int64_t row = thread_number();
  const int64_t chunk = args.chunks.split(row);
  const int64_t offset = row * args.w.columns + chunk * kChunk;
  const int length = row < args.rows ? min(args.w.columns - chunk * kChunk, int64_t{kChunk}) : 0;
  await_inputs();

  Packed w = args.w;
  Pack<uint32_t, 4> pieces[kPieces] = {};
  if (length > 0 && find_row(args, row, w)) {
    const DecodedChunk<D> decoded(D::fetch(w, chunk));
#pragma unroll
    for (int i = 0; i < kChunk; i += 2) {
      const float2 both = values_at<D, kRoundsAsScales>(decoded, i);
      if constexpr (kIsHalf<T>) {
        pieces[i / kAtOnce][i % kAtOnce / 2] = narrow_pair<T>(both.x, both.y);
      } else {
        pieces[i / kAtOnce][i % kAtOnce] = __float_as_uint(both.x);
        pieces[i / kAtOnce][i % kAtOnce + 1] = __float_as_uint(both.y);
      }
    }
  }
#pragma unroll
  for (int i = 0; i < kPieces; ++i) of_thread[threadIdx.x][i] = bit_cast<uint4>(pieces[i]);
  __syncwarp();

  const int lane = threadIdx.x % kWarp, piece = lane % kPieces;
#pragma unroll
  for (int i = 0; i < kWarp; i += kWarp / kPieces) {
    const int owner = i + lane / kPieces;
    T* const out = static_cast<T*>(args.out) + shuffle_from(offset, owner);
    if (piece * kAtOnce < shuffle_from(length, owner))
      reinterpret_cast<uint4*>(out)[piece] = of_thread[threadIdx.x - lane + owner][piece];
  }
}

}  // namespace brazen::cuda
