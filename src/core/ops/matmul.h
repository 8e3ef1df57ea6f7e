#pragma once

// Products of dense matrices. The matrices are the last two axes of inputs that have the output's
// dtype, and the axes before them broadcast. Half types are summed in float32 and rounded once.

#include "core/graph/op.h"

namespace brazen::op {

/// Inputs: a, b and perhaps c, which broadcasts to the output. Gives alpha * a b + beta * c.
/// For this op alone, the inputs and the output may be any mix of float32, float16 and bfloat16.
/// A float32 adapter on half activations then keeps no wide copy of them for its gradient.
inline constinit Op kMatmul{"Matmul"};
struct MatmulParams {
  double alpha, beta;
};

/// Inputs: a (A, M, K), b (B, K, N), and two integer arrays that broadcast to the output's leading
/// axes and pick a matrix of each. A negative index counts from the end, and one that is out of
/// range gives zeros.
inline constinit Op kGatherMm{"GatherMm"};

/// Inputs: a (M, K), b (K, N) and integer segments (..., 2). Each pair (begin, end), clamped to
/// [0, K], gives the (M, N) product over that part of K; zeros if it is empty.
inline constinit Op kSegmentedMm{"SegmentedMm"};

/// Inputs: a, b, and masks for the output, a and b. A mask is boolean or has the output's dtype,
/// and broadcasts to one factor for each block. A block whose factor is zero is never read.
inline constinit Op kBlockMaskedMm{"BlockMaskedMm"};
struct BlockMaskedMmParams {
  int64_t block_size;  ///< 32 or 64.
};

}  // namespace brazen::op
