#pragma once

// The dense matrix product that every other kernel builds on.
//
// It is ours rather than a BLAS's because it reads half types, any strides and packed weights a
// block at a time, so that nothing is converted whole, and because it runs on our pool.

#include <cstddef>
#include <cstdint>
#include <functional>

#include "core/tensor.h"

namespace brazen::cpu {

/// Supplies a matrix that is not in memory as numbers: quantized weights, or an image's patches.
struct BlockReader {
  /// Writes rows [row, row + rows) and columns [column, column + columns) of the stored matrix as
  /// floats, with rows `stride` floats apart. Several threads call it at once.
  void (*read)(const void* context, int64_t row, int64_t rows, int64_t column, int64_t columns,
               float* destination, int64_t stride);
  const void* context;
};

/// A right-hand matrix's reader is asked for blocks whose first stored column is a multiple of
/// this, and which end at such a multiple or at the last column. A left-hand one gets any block.
inline constexpr int64_t kReaderColumns = 256;

/// A matrix in memory with any strides, or behind a reader. It owns nothing.
struct Matrix {
  std::byte* data = nullptr;
  Dtype dtype = float32;
  int64_t row_stride = 0, column_stride = 1;  ///< In elements.
  const BlockReader* reader = nullptr;

  /// The last two axes of a tensor, starting `offset` elements on.
  static Matrix of(const Tensor& tensor, int64_t offset = 0) {
    return {tensor.data + offset * tensor.itemsize(), tensor.dtype, tensor.stride(-2),
            tensor.stride(-1)};
  }
  template <Element T>
  static Matrix of(const T* data, int64_t row_stride, int64_t column_stride = 1) {
    return {reinterpret_cast<std::byte*>(const_cast<T*>(data)), dtype_of<T>, row_stride,
            column_stride};
  }
  /// The matrix as the reader stores it. The reader must outlive the product.
  static Matrix of(const BlockReader& reader) { return {nullptr, float32, 0, 1, &reader}; }

  Matrix transposed() const { return {data, dtype, column_stride, row_stride, reader}; }
  /// The part of a matrix in memory that starts at this element.
  Matrix from(int64_t row, int64_t column) const {
    return {data + (row * row_stride + column * column_stride) * size_of(dtype), dtype, row_stride,
            column_stride};
  }
};

/// out = alpha * a b + beta * addend, where a is m by k and b is k by n.
///
/// The matrices are any mix of float32, float16 and bfloat16, which is summed in float32 and
/// rounded once; or all float64; or all complex64. Readers go with the first kind only.
struct Gemm {
  int64_t m, n, k;
  Matrix a, b, out;
  float alpha = 1;
  Matrix addend = {};  ///< Left out if it has no data. It may be `out` itself.
  float beta = 1;
};

/// Runs on the pool or, called from inside a task, on that thread alone. Any size may be zero.
void gemm(const Gemm& product);

/// Runs `count` independent products of about `work` multiply-adds each, sharing out either the
/// products or the parts of each. `body(i, run)` must call `run` with product i.
using GemmRunner = void (*)(const Gemm&);
void for_each_gemm(int64_t count, int64_t work,
                   const std::function<void(int64_t, GemmRunner)>& body);

}  // namespace brazen::cpu
