#include "cuda/dense/matrices.h"

#include "cuda/tensors.h"

namespace brazen::cuda {

Tensor transposed(Tensor matrices) {
  const int last = matrices.ndim() - 1;
  std::swap(matrices.shape[last - 1], matrices.shape[last]);
  std::swap(matrices.strides[last - 1], matrices.strides[last]);
  return matrices;
}

Tensor with_batch_of(const Tensor& out, const Tensor& matrices) {
  return matrices.broadcast_to(join(dims(out.shape, 0, -2), dims(matrices.shape, -2)));
}

Tensor without_repeats(const Tensor& matrices) {
  Tensor distinct = matrices;
  for (int axis = 0; axis + 2 < matrices.ndim(); ++axis) {
    if (matrices.stride(axis) == 0 && matrices.dim(axis) > 1) distinct.shape[axis] = 1;
  }
  return distinct;
}

bool has_even_batch(const Tensor& matrices) {
  Shape batch = dims(matrices.shape, 0, -2);
  Strides strides[] = {dims(matrices.strides, 0, -2)};
  collapse(batch, strides);
  return batch.size() == 1;
}

Tensor packed(const Tensor& matrices, Dtype dtype) {
  if (!is_dense_along(matrices, -1) && matrices.dim(-2) > 1 && matrices.stride(-2) == 1) {
    return transposed(packed(transposed(matrices), dtype));
  }
  return converted(without_repeats(matrices), dtype, 16).broadcast_to(matrices.shape);
}

}  // namespace brazen::cuda
