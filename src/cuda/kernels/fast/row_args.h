#pragma once

// Arguments of the fused ops that work a row at a time.

#include "cuda/kernels/shared.h"

namespace brazen::cuda {

inline constexpr int kMaxRowThreads = 512;
/// How many packs of a row each thread of a norm keeps in registers.
inline constexpr int kHeldPacks = 4;

/// The rows along a tensor's last axis, each dense.
struct DenseRows {
  const void* data;
  Walk walk;
  Steps steps;

#ifdef __CUDACC__
  template <class T>
  const T* row(int64_t index) const {
    return static_cast<const T*>(data) + walk.offset(index, steps);
  }
#endif
};

/// One integer for each row, of any dtype.
struct RowIntegers {
  const void* data;  ///< If null, every row has `value`.
  int64_t value, stride;
  int bytes;
  int is_signed;
};

struct NormArgs {
  const void *weight, *bias;  ///< Either may be null.
  void* out;
  int64_t rows, length;
  float eps;
  int centered;
  DenseRows x;
};

struct NormBackwardArgs {
  NormArgs norm;
  DenseRows cotangent;
};

struct CrossEntropyArgs {
  void* out;
  const float* cotangent;
  int64_t rows, classes;
  int64_t ignored;  ///< The target of a row that does not count.
  RowIntegers targets;
  DenseRows logits;
  Fault fault;
};

/// Strides, in elements, of a tensor (batch, head, position, feature) whose features are dense.
struct HeadStrides {
  int64_t batch, head, position;

#ifdef __CUDACC__
  int64_t offset(int64_t b, int64_t h, int64_t p) const {
    return b * batch + h * head + p * position;
  }
#endif
};

inline constexpr int kRopeThreads = 128;

struct RopeArgs {
  const void* x;
  void* out;
  const float* periods;  ///< If null, each is the one before divided by `ratio`.
  HeadStrides x_strides, out_strides;
  RowIntegers offsets;
  double rate, ratio;  ///< Turns for each position, at a period of 1.
  int64_t threads, heads, heads_each, pairs, width;
  Divider parts, positions, head_runs;  ///< What a thread's number is made of, innermost first.
  int64_t traditional;
};

inline constexpr int kDeltaThreads = 128;

/// All are row-major.
struct GatedDeltaArgs {
  const float *q, *k, *v, *gamma, *beta, *state;
  const float* mask;  ///< Null if every step counts.
  float *out, *last_state;
  int64_t steps, key_heads, key_width, width;
  Divider row_tiles, heads, group;
};

}  // namespace brazen::cuda
