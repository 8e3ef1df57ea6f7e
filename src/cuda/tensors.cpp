#include "cuda/tensors.h"

#include <algorithm>
#include <bit>

#include "cuda/device/allocator.h"

namespace brazen::cuda {

Tensor empty(const Shape& shape, Dtype dtype) {
  Buffer buffer = allocate(checked_size("allocate", shape) * size_of(dtype));
  std::byte* data = buffer.data();
  return {dtype, shape, row_major_strides(shape), data, std::move(buffer)};
}

void fill_with_zeros(const Tensor& destination) {
  const uint64_t zero = 0;
  copy(Tensor::wrap(&zero, {}, destination.dtype).broadcast_to(destination.shape), destination);
}

Tensor converted(const Tensor& tensor, Dtype dtype, int64_t alignment) {
  if (tensor.buffer && tensor.dtype == dtype && tensor.is_row_major() &&
      reinterpret_cast<intptr_t>(tensor.data) % alignment == 0) {
    return tensor.view(tensor.shape, row_major_strides(tensor.shape));
  }
  Tensor result = empty(tensor.shape, dtype);
  convert(tensor, result);
  return result;
}

bool has_aligned_rows(const Tensor& tensor, int64_t bytes) {
  if (tensor.ndim() > 0 && tensor.dim(-1) > 1 && tensor.stride(-1) != 1) return false;
  for (int axis = 0; axis + 1 < tensor.ndim(); ++axis) {
    if (tensor.dim(axis) > 1 && tensor.stride(axis) * tensor.itemsize() % bytes != 0) return false;
  }
  return reinterpret_cast<intptr_t>(tensor.data) % bytes == 0;
}

IndexArray index_array(const Tensor& indices) {
  return {indices.data, static_cast<int32_t>(indices.itemsize()), !is_unsigned(indices.dtype)};
}

// Granlund and Montgomery, "Division by invariant integers using multiplication", 1994.
Divider divider_by(int64_t divisor) {
  const auto d = static_cast<uint64_t>(std::clamp<int64_t>(divisor, 1, INT32_MAX));
  const auto shift = static_cast<uint32_t>(std::bit_width(d - 1));
  return {divisor, static_cast<uint32_t>((((uint64_t{1} << shift) - d) << 32) / d + 1), shift};
}

bool make_walk(Shape shape, std::span<Strides> strides, Walk& walk, std::span<Steps> steps) {
  collapse(shape, strides);
  if (shape.size() > kMaxAxes) return false;
  walk.ndim = static_cast<int>(shape.size());
  for (int axis = 0; axis < walk.ndim; ++axis) {
    const int from_front = walk.ndim - 1 - axis;
    walk.lengths[axis] = divider_by(shape[from_front]);
    for (size_t i = 0; i < strides.size(); ++i) steps[i].along[axis] = strides[i][from_front];
  }
  return true;
}

}  // namespace brazen::cuda
