#pragma once

#include "cuda/kernels/reduce/args.h"

namespace brazen::cuda {

inline constexpr int kMaxRowThreads = 512, kMaxSoftmaxThreads = 1024;
/// How many packs of a row each thread of a norm keeps in registers.
inline constexpr int kHeldPacks = 4;

/// One integer for each row.
struct RowIntegers {
  IndexArray array;  ///< If its data is null, every row has `value`.
  int64_t value, stride;

#ifdef __CUDACC__
  int64_t operator[](int64_t row) const { return array.data ? array[row * stride] : value; }
#endif
};

struct NormArgs {
  Lines x;
  const void *weight, *bias;  ///< Either may be null.
  void* out;
  float eps;
  int centered;
};

struct NormBackwardArgs : NormArgs {
  Lines cotangent;
};

struct SoftmaxArgs {
  Lines rows;
  void* out;
  const struct OnlineSoftmax* measured;  ///< Of each row, if it takes several blocks.
  Divider splits;
};

struct CrossEntropyArgs {
  Lines logits;
  void* out;
  const float* cotangent;
  RowIntegers targets;
  int64_t ignored;  ///< The target of a row that does not count.
  Fault fault;
};

}  // namespace brazen::cuda
