#pragma once

// The vector loops of the norms, RoPE and cross-entropy. Untyped rows are
// dense, and of the float type that `dtype` names.

#include <cstddef>
#include <cstdint>

#include "brazen/dtype.h"
#include "cpu/isa.h"

namespace brazen::cpu {

struct Norm {
  Dtype dtype;
  int64_t length;
  float eps;
  bool centered;
  const std::byte *weight, *bias;  ///< Either may be null.
};

/// Rows to turn. Their tables hold a cosine and a sine for each pair or, if `traditional`, for each
/// feature, with the sine negated for the first of a pair.
struct Rotation {
  Dtype dtype;
  int64_t dims, width;
  bool traditional;
  const float *cosines, *sines;
  int64_t table_stride;
};

struct FastKernels {
  /// `out` may be `x`.
  void (*norm)(const Norm& norm, const std::byte* x, std::byte* out);
  void (*norm_backward)(const Norm& norm, const std::byte* x, const std::byte* cotangent,
                        std::byte* out);

  /// The cosines and sines of `position * rates[i]` whole turns. `count` is a multiple of 16.
  void (*turn_table)(const double* rates, int64_t count, double position, float* cosines,
                     float* sines);
  /// Reads rows `stride` elements apart, and writes consecutive ones.
  void (*rotate)(const Rotation& rotation, int64_t rows, const std::byte* x, int64_t stride,
                 std::byte* out);

  /// logsumexp(row) - row[target].
  float (*cross_entropy)(Dtype dtype, const std::byte* row, int64_t length, int64_t target);
  /// cotangent * (softmax(row) - one_hot(target)). `out` may be `row`; `scratch` holds a row of
  /// floats, padded to a multiple of 16.
  void (*cross_entropy_backward)(Dtype dtype, const std::byte* row, int64_t length, int64_t target,
                                 float cotangent, float* scratch, std::byte* out);
};

BRAZEN_SIMD_TABLE(FastKernels, fast_kernels)

}  // namespace brazen::cpu
