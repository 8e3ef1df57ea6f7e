#pragma once

// What a gemv needs beyond its own arguments to do a step of op::kFusedLinear. See fused.cuh.

#include "cuda/kernels/epilogue/program_args.h"
#include "cuda/kernels/quant/gemv/args.h"

namespace brazen::cuda {

/// An op::kNorm.
struct RowNorm {
  const void *weight, *bias;
  void* out;  ///< These three may be null.
  float eps;
  int centered;
};

/// The gemv multiplies norm(x), or norm(residual + post_norm(x)). That sum is `post_norm.out`.
struct NormPrologueArgs {
  RowNorm norm, post_norm;
  const void* residual;  ///< Row-major, or null.
};

/// With kPaired, each block takes the same rows of the first two siblings.
template <class Base, bool kPaired>
struct Fused : Base {
  static constexpr bool kIsFused = true;
  static constexpr int kWeights = kPaired ? 2 : 1;

  Sibling siblings[kMaxSiblings];
  NormPrologueArgs norms;
  ProgramArgs programs;
  /// In shared memory, after the kernel's own: x once it is normalized, and the block's products.
  int x_at, products_at;
  int product_stride;  ///< From token to token there.
  Divider experts;     ///< So many neighbouring products are summed, if any are.
};

}  // namespace brazen::cuda
