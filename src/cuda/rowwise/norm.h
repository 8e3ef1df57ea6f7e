#pragma once

#include "core/ops/fast.h"
#include "core/tensor.h"

namespace brazen::cuda {

/// An op::kNorm. The weight and the bias are aligned rows or have no data, and `out` is row-major.
void normalize(Tensor x, const Tensor& weight, const Tensor& bias, const op::NormParams& params,
               const Tensor& out);

}  // namespace brazen::cuda
