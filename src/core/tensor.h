#pragma once

#include "brazen/array.h"
#include "core/layout.h"
#include "core/memory/buffer.h"

namespace brazen {

/// Strided elements in memory: all that a kernel knows of an array. A copy is another view.
struct Tensor {
  Dtype dtype = float32;
  Shape shape;
  Strides strides;
  std::byte* data = nullptr;  ///< The first element.
  Buffer buffer;  ///< Empty when the memory is a scalar held in a node, or the caller's.

  /// Fresh row-major host memory.
  static Tensor empty(const Shape& shape, Dtype dtype);
  /// Row-major host memory that the caller keeps alive.
  static Tensor wrap(const void* data, const Shape& shape, Dtype dtype);

  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(data);
  }
  int ndim() const { return static_cast<int>(shape.size()); }
  int64_t size() const { return product(shape); }
  int64_t itemsize() const { return size_of(dtype); }
  int64_t nbytes() const { return size() * itemsize(); }
  /// The length and the stride of an axis; a negative axis counts from the end.
  int64_t dim(int axis) const { return shape[axis < 0 ? axis + ndim() : axis]; }
  int64_t stride(int axis) const { return strides[axis < 0 ? axis + ndim() : axis]; }
  bool is_row_major() const { return brazen::is_row_major(shape, strides); }

  /// The same memory, starting `offset` elements on, under another shape and strides.
  Tensor view(Shape new_shape, Strides new_strides, int64_t offset = 0) const {
    return {dtype, std::move(new_shape), std::move(new_strides), data + offset * itemsize(),
            buffer};
  }
  Tensor broadcast_to(const Shape& target) const {
    return view(target, broadcast_strides(shape, strides, target));
  }
  /// Axis i of the result is axis `order[i]` of this one.
  Tensor permuted(const Axes& order) const;
  /// Moves one axis, given as a number in [0, ndim), to the end.
  Tensor with_axis_last(int axis) const;
};

}  // namespace brazen
