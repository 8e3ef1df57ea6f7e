#pragma once

// Products of E4M3 bytes. Rows have a positive multiple of kFp8Alignment elements.

#include "core/graph/op.h"

namespace brazen::op {

inline constexpr int64_t kFp8Alignment = 16;

/// Input: float x of shape (..., K). Gives uint8 codes of that shape, and bfloat16 scales of shape
/// (..., 1), which are `quant::fp8_scale` of each row. A code is x / scale, rounded to nearest.
inline constinit Op kQuantizeFp8{"QuantizeFp8"};

/// Inputs: codes a of shape (..., K), and b of shape (N, K). Gives a @ b^T, in bfloat16 or float32.
inline constinit Op kFp8Matmul{"Fp8Matmul"};

}  // namespace brazen::op
