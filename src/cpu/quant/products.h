#pragma once

// Products of one x with one or more arrays of weights, which run as one job of the pool.

#include "core/ops/quantized.h"
#include "cpu/quant/operands.h"

namespace brazen::cpu {

/// Weights, and the row-major tensor that their product goes to. The targets of one call differ
/// only in the number of columns of that.
struct Target {
  Weights w;
  Tensor out;
};

/// As op::kQuantizedMatmul.
void multiply(const Tensor& x, std::span<const Target> targets, op::QuantizedMatmulParams params);

/// As op::kGatherQMM. A null `lhs` counts through x's matrices.
void multiply_gathered(const Tensor& x, std::span<const Target> targets,
                       op::QuantizedMatmulParams params, const Tensor* lhs, const Tensor& rhs);

}  // namespace brazen::cpu
