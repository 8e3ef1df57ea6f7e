#pragma once

#include "core/ops/reduce.h"
#include "core/tensor.h"

namespace brazen::cuda {

/// Writes the running results of `source`, which has any strides and dtype, to row-major `results`.
/// They may be the same memory.
void scan(const Tensor& source, const Tensor& results, const op::ScanParams& params);

}  // namespace brazen::cuda
