#pragma once

// What the launchers of products do with batches of matrices, which are a tensor's last two axes.

#include "cuda/dense/blas.h"

namespace brazen::cuda {

/// A product is skinny if one of its lengths is at most this.
inline constexpr int64_t kSkinny = 32;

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

/// As `multiply` for tensors with the same batch axes, by our own kernel, which takes any size and
/// converts as it reads and writes. The addend has the output's dtype and shape.
void multiply_in_tiles(const Tensor& a, const Tensor& b, const Tensor& out, const Finish& finish);
/// As `multiply_in_tiles`, for a few rows by a matrix whose columns are dense, as in decoding. It
/// costs the host less than the library does. Returns false if the product is of another kind.
bool try_few_rows(const Tensor& a, const Tensor& b, const Tensor& out, const Finish& finish);

}  // namespace brazen::cuda
