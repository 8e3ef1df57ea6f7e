#pragma once

// The kernels of this folder, on tensors that are not a task's. Inputs may have any strides.

#include "core/ops/reduce.h"
#include "core/tensor.h"

namespace brazen::cpu {

/// op::kReduce with `keepdims`, in the compute dtype and with any strides. `axes` is sorted.
Tensor reduce(op::Combine combine, const Tensor& values, const Shape& axes);
/// For dense totals, in a compute dtype.
void divide_in_place(const Tensor& totals, int64_t divisor);

/// `output` is row-major, and may be the input's memory.
void softmax(const Tensor& input, const Tensor& output);
/// Of each row, as row-major float32 of shape `shape`.
Tensor logsumexp(const Tensor& input, const Shape& shape);

/// op::kArgSort along the last axis. `order` may have any strides.
void argsort(const Tensor& rows, const Tensor& order, int64_t kth);

}  // namespace brazen::cpu
