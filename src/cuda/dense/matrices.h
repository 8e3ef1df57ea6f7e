#pragma once

// What the launchers of products do with batches of matrices, which are a tensor's last two axes.

#include "core/tensor.h"

namespace brazen::cuda {

inline bool is_dense_along(const Tensor& tensor, int axis) {
  return tensor.dim(axis) <= 1 || tensor.stride(axis) == 1;
}

Tensor transposed(Tensor matrices);
/// `matrices`, broadcast to the batch axes of `out`.
Tensor with_batch_of(const Tensor& out, const Tensor& matrices);
/// `matrices` with length 1 on the batch axes along which it is broadcast.
Tensor without_repeats(const Tensor& matrices);
/// Whether one stride leads from each matrix to the next.
bool has_even_batch(const Tensor& matrices);
/// A copy in `dtype` whose rows are dense, or whose columns are if they were. Matrices that are
/// repeated by broadcasting are copied once.
Tensor packed(const Tensor& matrices, Dtype dtype);

}  // namespace brazen::cuda
