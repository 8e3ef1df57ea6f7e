#pragma once

#include <cstdint>

#include "core/tensor.h"
#include "cpu/isa.h"

namespace brazen::cpu {

/// Where one tap finds its first channel in the input and in the weights, in elements.
struct Tap {
  int64_t input, weight;
};

/// Loops for depthwise convolutions of float32, float16 or bfloat16.
struct DepthwiseKernels {
  static constexpr int64_t kMaxSpreadTaps = 4;

  /// Turns dense (channels, taps) weights, with at most kMaxSpreadTaps, into (taps, channels).
  void (*spread)(Dtype dtype, const void* weights, int64_t channels, int64_t taps, float* out);
  /// For each channel c, out[c] is the sum over the taps of x[input + c] * weights[weight + c].
  void (*sum_taps)(Dtype dtype, const void* x, const float* weights, const Tap* taps, int64_t count,
                   int64_t channels, void* out);
};

BRAZEN_SIMD_TABLE(DepthwiseKernels, depthwise_kernels)

/// Depthwise weights as float32, with a row of channels for each tap.
Tensor weights_by_tap(const Tensor& w);

}  // namespace brazen::cpu
