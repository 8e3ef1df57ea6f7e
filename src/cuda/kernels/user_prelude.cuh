#pragma once

// What the source of a `fast.cuda_kernel` can use without including it.

#include <cooperative_groups.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>

#define WARP_SIZE 32

using float16_t = __half;
using bfloat16_t = __nv_bfloat16;

inline constexpr float inf = __builtin_bit_cast(float, 0x7f800000U);

template <class T>
struct AxisList {
  T operator[](int axis) const { return items[axis]; }
  const T* data() const { return items; }

  T items[BRAZEN_MAX_DIMS];
};
using Shape = AxisList<int32_t>;
using Strides = AxisList<int64_t>;

/// The offset of the element that is `index`th in row-major order.
inline int64_t elem_to_loc(int64_t index, const int32_t* shape, const int64_t* strides, int ndim) {
  int64_t offset = 0;
  for (int axis = ndim; axis-- > 0 && index != 0; index /= shape[axis]) {
    offset += index % shape[axis] * strides[axis];
  }
  return offset;
}

inline int64_t elem_to_loc(int64_t index, const Shape& shape, const Strides& strides, int ndim) {
  return elem_to_loc(index, shape.data(), strides.data(), ndim);
}
