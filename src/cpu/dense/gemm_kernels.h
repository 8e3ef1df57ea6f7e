#pragma once

// The vector loops under every dense product and under attention. They run on one thread, and
// their matrices in memory are float32, float16 or bfloat16.

#include <cstddef>
#include <cstdint>

#include "cpu/dense/gemm.h"
#include "cpu/isa.h"

namespace brazen::cpu {

/// Rows of floats that the kernels write have room for a multiple of this many: the widest vector.
inline constexpr int64_t kRowPadding = 16;

/// Floats in panels of `GemmKernels::panel` columns: element (r, c) is at
/// `data[c / panel * panel_stride + r * row_stride + c % panel]`.
struct Panels {
  float* data;
  int64_t row_stride;
  int64_t panel_stride;
};

/// Memory to fetch into the cache, a little at a time, while a product computes.
struct Lookahead {
  const std::byte* row = nullptr;
  int64_t rows = 0, row_bytes = 0, stride_bytes = 0;
  int64_t offset = 0;
};

/// The lookahead for a block, or none if its elements are scattered.
inline Lookahead lookahead_for(const Matrix& matrix, int64_t row, int64_t rows, int64_t column,
                               int64_t columns) {
  if (matrix.reader != nullptr || rows <= 0 || columns <= 0) return {};
  const std::byte* first = matrix.from(row, column).data;
  const int64_t size = size_of(matrix.dtype);
  if (matrix.column_stride == 1) return {first, rows, columns * size, matrix.row_stride * size};
  if (matrix.row_stride == 1) return {first, columns, rows * size, matrix.column_stride * size};
  return {};
}

/// What the products share: c = a b, or c += a b. The rows of c are padded.
struct BlockProduct {
  int64_t rows, columns, depth;
  const float* a;
  int64_t a_row_stride, a_column_stride;
  float* c;
  int64_t c_row_stride;
  bool accumulate = false;
};

struct GemmKernels {
  /// The columns of one register tile.
  int64_t panel;

  /// Copies a block with any strides as floats, and fills each row's last vector with zeros.
  void (*pack)(const Matrix& source, int64_t rows, int64_t columns, const Panels& destination);
  /// Multiplies padded rows of floats by `factor`.
  void (*scale)(float* values, int64_t row_stride, int64_t rows, int64_t columns, float factor);
  /// Writes alpha * sums + beta * addend to the block of `product.out` at (row, column).
  void (*finish)(const Gemm& product, int64_t row, int64_t rows, int64_t column, int64_t columns,
                 const float* sums, int64_t sums_stride);

  /// For a packed b that is in the cache. `lookahead` may be null.
  void (*multiply)(const BlockProduct& product, const Panels& b, Lookahead* lookahead);
  /// For a few rows of a, and a b with dense rows that is read once, where it lies.
  void (*multiply_streamed)(const BlockProduct& product, const Matrix& b, int64_t rows_ahead);
  /// Puts dense rows, padded with zeros, in the order in which `multiply_dots` reads that dtype.
  void (*arrange_for_dots)(float* a, int64_t row_stride, int64_t rows, int64_t depth,
                           Dtype b_dtype);
  /// For a few arranged rows of a, and a b with dense columns that is read once. It overwrites c.
  /// It prefetches `columns_ahead` on or, given 0, far enough to cover the latency of memory.
  void (*multiply_dots)(const BlockProduct& product, const Matrix& b, int64_t columns_ahead);

  /// c += a b on dense rows of doubles, those of b and c padded.
  void (*multiply_doubles)(int64_t rows, int64_t columns, int64_t depth, const double* a,
                           const double* b, double* c);

  /// Ordinary rows, as panels.
  Panels rows_at(float* data, int64_t row_stride) const { return {data, row_stride, panel}; }
};

BRAZEN_SIMD_TABLE(GemmKernels, gemm_kernels)

}  // namespace brazen::cpu
