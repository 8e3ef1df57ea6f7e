#pragma once

#include "core/tensor.h"

namespace brazen::cpu {

/// op::kArgSort along the last axis. Both tensors may have any strides.
void argsort(const Tensor& rows, const Tensor& order, int64_t kth);

}  // namespace brazen::cpu
