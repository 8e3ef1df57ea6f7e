#include "core/tensor.h"

namespace brazen {

Tensor Tensor::empty(const Shape& shape, Dtype dtype) {
  Buffer buffer = Buffer::allocate(checked_size("allocate", shape) * size_of(dtype));
  std::byte* data = buffer.data();
  return {dtype, shape, row_major_strides(shape), data, std::move(buffer)};
}

Tensor Tensor::wrap(const void* data, const Shape& shape, Dtype dtype) {
  return {dtype, shape, row_major_strides(shape), static_cast<std::byte*>(const_cast<void*>(data)),
          Buffer()};
}

Tensor Tensor::permuted(const Axes& order) const {
  Tensor result = *this;
  for (size_t i = 0; i < order.size(); ++i) {
    result.shape[i] = shape[order[i]];
    result.strides[i] = strides[order[i]];
  }
  return result;
}

Tensor Tensor::with_axis_last(int axis) const {
  Axes order;
  for (int i = 0; i < ndim(); ++i) {
    if (i != axis) order.push_back(i);
  }
  order.push_back(axis);
  return permuted(order);
}

}  // namespace brazen
