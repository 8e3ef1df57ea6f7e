#pragma once

// The dense matrix product that other launchers build on.

#include "core/tensor.h"
#include "cuda/kernels/epilogue/args.h"

namespace brazen::cuda {

/// What is done to a product before it is rounded: alpha * product + beta * addend.
struct Epilogue {
  double alpha = 1;
  const Tensor* addend = nullptr;  ///< Broadcasts to the output, and may be the output itself.
  double beta = 1;

  /// The same with another view of the addend, if there is one.
  Epilogue adding(const Tensor& view) const {
    return {alpha, addend != nullptr ? &view : nullptr, beta};
  }
  /// For the first matrix of `out`. The addend must have its shape.
  EpilogueArgs arguments(const Tensor& out) const;
};

/// out = a b, over the last two axes. The axes before them broadcast to those of `out`.
///
/// The tensors are any mix of float32, float16 and bfloat16, which is summed in float32 and rounded
/// once; or all float64; or all complex64. `a` and `b` may have any strides, and any length may be
/// zero. `out` is row-major, or a part of such a tensor whose last axis is still dense.
void multiply(const Tensor& a, const Tensor& b, const Tensor& out, const Epilogue& epilogue = {});

}  // namespace brazen::cuda
