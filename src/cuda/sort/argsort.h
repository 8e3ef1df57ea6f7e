#pragma once

#include "core/tensor.h"

namespace brazen::cuda {

/// The row-major uint32 indices that put the last axis in order, as op::kArgSort does.
Tensor argsort_rows(const Tensor& rows);

}  // namespace brazen::cuda
