#pragma once

#include "core/tensor.h"
#include "cuda/kernels/sort/args.h"

namespace brazen::cuda {

KeyRule rule_for(Dtype dtype);

/// The row-major uint32 indices that partition the last axis at `kth`, as op::kArgSort does.
Tensor argpartition_rows(const Tensor& rows, int64_t kth);

}  // namespace brazen::cuda
