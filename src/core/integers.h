#pragma once

// Reads single integers, for kernels that do a row's or a matrix's worth of work for each.

#include <cstdint>

#include "core/tensor.h"

namespace brazen {

/// Element `position`, in row-major order, of an integer tensor. Values past int64 saturate.
inline int64_t integer_at(const Tensor& tensor, int64_t position) {
  const int64_t offset = offset_of(position, tensor.shape, tensor.strides);
  const int64_t value = visit_dtype(
      tensor.dtype, [&]<class T>() { return brazen::convert<int64_t>(tensor.as<T>()[offset]); });
  return value < 0 && tensor.dtype == uint64 ? INT64_MAX : value;
}

/// That element as an index in [0, length), counting from the end if negative, or else -1.
inline int64_t index_at(const Tensor& tensor, int64_t position, int64_t length) {
  const int64_t index = integer_at(tensor, position);
  if (index < -length || index >= length) return -1;
  return index < 0 ? index + length : index;
}

}  // namespace brazen
