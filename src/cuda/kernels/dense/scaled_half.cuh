#pragma once

// The passes before and after a float16 product that stands in for a bfloat16 one.

#include "cuda/kernels/dense/scaled_half_args.h"
#include "cuda/kernels/epilogue/epilogue.cuh"
#include "cuda/kernels/threads.cuh"

namespace brazen::cuda {

/// A block takes a line, and brings its peak to [2^14, 2^15). Values down to 2^-31 of the peak then
/// keep all of their eight bits, and smaller ones move by at most 2^-25.
__global__ void scale_to_half(const __grid_constant__ ScaledLines lines) {
  const BFloat* line = static_cast<const BFloat*>(lines.original) + blockIdx.x * lines.depth;
  Half* halves = static_cast<Half*>(lines.halves) + blockIdx.x * lines.pitch;
  float peak = 0, inexact = 0;
  for (int64_t i = threadIdx.x; i < lines.depth; i += blockDim.x) {
    const float magnitude = fabsf(widen(line[i]));
    if (magnitude < kInfinity) peak = fmaxf(peak, magnitude);
  }
  peak = block_reduce(peak, 0.0F, [](float a, float b) { return fmaxf(a, b); });
  const int exponent = peak > 0 ? ilogbf(peak) - 14 : 0;
  for (int64_t i = threadIdx.x; i < lines.depth; i += blockDim.x) {
    const float value = widen(line[i]);
    const Half half = narrow<Half>(ldexpf(value, -exponent));
    halves[i] = half;
    inexact += ldexpf(widen(half), exponent) != value;
  }
  inexact = block_sum(inexact);
  if (threadIdx.x == 0) lines.scales[blockIdx.x] = {exponent, ldexpf(peak, -exponent), inexact};
}

/// A thread takes one result. If the inexact values could have moved it by 2^-12 of itself, which
/// takes a line whose large values all meet zeros or cancel, it is summed from the originals.
__global__ void unscale_product(const __grid_constant__ UnscaleArgs args) {
  const int64_t index = thread_number();
  if (index >= args.size) return;
  int64_t row = index;
  const int64_t column = args.columns.split(row);
  const LineScale a = args.a.scales[row], b = args.b.scales[column];
  float sum = args.sums[index];
  const float doubt = 0x1p-13F * (a.inexact * b.peak + b.inexact * a.peak);
  if (isfinite(sum) ? fabsf(sum) >= doubt : a.inexact + b.inexact == 0) {
    sum = ldexpf(sum, a.exponent + b.exponent);
  } else {
    const BFloat* left = static_cast<const BFloat*>(args.a.original) + row * args.a.depth;
    const BFloat* right = static_cast<const BFloat*>(args.b.original) + column * args.b.depth;
    sum = 0;
    for (int64_t i = 0; i < args.a.depth; ++i) sum += widen(left[i]) * widen(right[i]);
  }
  Addmm<Store<BFloat>>(args.epilogue, row, column)(0, 0, Pack<float, 1>{sum});
}

}  // namespace brazen::cuda
