#pragma once

#include "core/tensor.h"

namespace brazen::cpu {

/// Copies elements between tensors of one shape and item size that do not overlap.
void copy(const Tensor& source, const Tensor& destination);

/// The tensor itself if it is row-major, and otherwise a row-major copy.
Tensor row_major(const Tensor& tensor);

/// The tensor itself if its last axis has stride 1, and otherwise a row-major copy.
Tensor with_dense_rows(const Tensor& tensor);

/// Sets every byte of a row-major tensor to zero.
void fill_zeros(const Tensor& tensor);

}  // namespace brazen::cpu
