#pragma once

#include "cuda/kernels/shared.h"

namespace brazen::cuda {

inline constexpr int kTransformThreads = 256;

/// A Hadamard thread holds 2^5 values, and so a block holds 2^13.
inline constexpr int kThreadBits = 5, kBlockBits = 13;

struct HadamardArgs {
  const void* source;
  void* destination;
  int64_t size;
  int first_bit, bits;  ///< The bits of an element's index that this pass combines.
  float scale;
};

struct ScaleArgs {
  float* values;
  int64_t size;
  float scale;
};

struct HermitianArgs {
  const void* source;
  void* destination;
  int64_t size, n;
  Divider terms;  ///< Of the destination: n / 2 + 1, or all n.
  float scale;
};

}  // namespace brazen::cuda
