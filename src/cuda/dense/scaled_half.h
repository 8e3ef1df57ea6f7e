#pragma once

// Turing's tensor cores take float16 and not bfloat16. So there, a large bfloat16 product scales
// each line of its operands by a power of two into float16's range, and multiplies those copies.

#include "cuda/dense/blas.h"

namespace brazen::cuda {

/// As `multiply`, for operands with the batch axes of `out`. Returns false, having done nothing, if
/// this card or this product would not gain.
[[nodiscard]] bool try_scaled_half(const Tensor& a, const Tensor& b, const Tensor& out,
                                   const Epilogue& epilogue);

}  // namespace brazen::cuda
