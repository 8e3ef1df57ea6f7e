#pragma once

// Ops that read packed weights.
//
// Each one's inputs end with the "weights": w, then whatever its format (quant/format.h) has.
//
//   Scales::in_blocks   w
//   Scales::affine      w, scales, biases
//   Scales::e8m0        w, scales
//   Scales::e4m3        w, scales (builders apply a global scale with other ops)
//
// They stand for a float array W of shape (..., rows, columns), packed along its last axis: w is
// (..., rows, format.packed_length(columns)) in format.packed_dtype(), and scales and biases are
// (..., rows, columns / group_size) with just the same leading axes. Any of them may be strided.
//
// "Float" below is float32, float16 or bfloat16. Affine scales and biases share a float dtype,
// which need not be that of x or of the output.

#include "core/graph/op.h"

namespace brazen::op {

/// Inputs: the weights, with two axes or more. Gives W in any float dtype.
///
/// A value is worked out in float32 as quant/codes.h and quant/blocks.h define it, and then rounded
/// to the output's dtype. But as in MLX, affine rounds scale * code, and then its sum with the
/// bias, to the dtype of the scales first. The matmuls do not round W at all.
inline constinit Op kDequantize{"Dequantize"};

/// Inputs: ids of any integer dtype and shape, and weights with two axes. Gives (ids..., columns):
/// the rows that kDequantize would, where a negative id counts from the end. One outside
/// [-rows, rows) is a std::out_of_range.
inline constinit Op kQuantizedEmbedding{"QuantizedEmbedding"};

/// For both of the above.
struct DequantizeParams {
  int64_t format;  ///< Format::id.
};

/// Inputs: float x of shape (..., M, K), and weights with two axes or more. Gives x @ W^T if
/// `transpose` and otherwise x @ W, in x's dtype, summed in float32. The leading axes of x and of W
/// broadcast to the output's by themselves. If W has two axes, x may also be (K,), which gives
/// (N,).
inline constinit Op kQuantizedMatmul{"QuantizedMatmul"};

/// Inputs: float x of shape (..., M, K); lhs and rhs indices, of any integer dtype, that broadcast
/// to the output's leading axes; and weights with two axes or more. Matrix i of the output, which
/// is
/// (..., M, N), is the product of matrix lhs[i] of x and matrix rhs[i] of W, each counted over all
/// of its leading axes in row-major order. An index outside them is a std::out_of_range. The kernel
/// groups the indices itself, so their order does not matter.
inline constinit Op kGatherQMM{"GatherQMM"};

/// For both of the above.
struct QuantizedMatmulParams {
  int64_t format;  ///< Format::id.
  int64_t transpose;
  /// Lets a back end round a 16-bit x to 8-bit integers, with a scale for every 32 or 64 values.
  /// It means nothing for float32.
  int64_t int8_activations;
};

}  // namespace brazen::op
