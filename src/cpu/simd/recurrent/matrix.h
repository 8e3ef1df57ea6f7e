#pragma once

// Small float32 matrices that stay in a core's caches, so that their products need no packing.

#include "core/integers.h"
#include "core/memory/buffer.h"
#include "cpu/simd/base/rows.h"

namespace brazen::cpu::BRAZEN_ISA {

/// Matrices are padded with zeros to a multiple of this many rows and columns: the widest vector.
inline constexpr int64_t kPadding = 16;
constexpr int64_t padded(int64_t count) { return round_up(count, kPadding); }

/// Rows of floats that something else owns.
struct MatrixView {
  float* data;
  int64_t stride;

  BRAZEN_INLINE float* operator[](int64_t row) const { return data + row * stride; }
  BRAZEN_INLINE MatrixView from(int64_t row, int64_t column = 0) const {
    return {(*this)[row] + column, stride};
  }
  BRAZEN_INLINE F32 get(int64_t row, int64_t column) const {
    return load<F32>((*this)[row] + column);
  }
  BRAZEN_INLINE void put(int64_t row, int64_t column, F32 value) const {
    store((*this)[row] + column, value);
  }
  BRAZEN_INLINE void add(int64_t row, int64_t column, F32 value) const {
    put(row, column, get(row, column) + value);
  }
};

/// Starts as zeros. Its stride is an odd number of cache lines, so that a column uses every set.
class Matrix : public MatrixView {
 public:
  Matrix(int64_t rows, int64_t columns)
      : MatrixView{nullptr, padded(columns) | kPadding}, memory_(padded(rows) * stride) {
    data = memory_.data();
    if (rows > 0) std::memset(data, 0, padded(rows) * stride * sizeof(float));
  }

 private:
  Scratch<float> memory_;
};

/// Decays compound to subnormal numbers, on which Intel's processors take a hundred times longer.
/// While this lives, such results are zero.
class FlushSubnormals {
#ifdef BRAZEN_AVX
 public:
  FlushSubnormals() { _mm_setcsr(saved_ | _MM_FLUSH_ZERO_ON); }
  ~FlushSubnormals() { _mm_setcsr(saved_); }
  FlushSubnormals(const FlushSubnormals&) = delete;
  FlushSubnormals& operator=(const FlushSubnormals&) = delete;

 private:
  unsigned saved_ = _mm_getcsr();
#endif
};

/// Touches nothing outside the `rows` by `columns` of `source`, or their places in `out`.
inline void transpose(const float* source, int64_t stride, int64_t rows, int64_t columns,
                      MatrixView out) {
  for (int64_t row = 0; row < rows; row += kLanes) {
    for (int64_t column = 0; column < columns; column += kLanes) {
      const int64_t height = least(rows - row, kLanes), width = least(columns - column, kLanes);
      const float* corner = source + row * stride + column;
      if (height == kLanes && width == kLanes) {
        F32 block[kLanes];
        BRAZEN_UNROLL
        for (int i = 0; i < kLanes; ++i) block[i] = load<F32>(corner + i * stride);
        transpose_lanes(block);
        BRAZEN_UNROLL
        for (int i = 0; i < kLanes; ++i) out.put(column + i, row, block[i]);
        continue;
      }
      for (int64_t i = 0; i < height; ++i) {
        for (int64_t j = 0; j < width; ++j) out[column + j][row + i] = corner[i * stride + j];
      }
    }
  }
}
inline void transpose(MatrixView source, int64_t rows, int64_t columns, MatrixView out) {
  transpose(source.data, source.stride, rows, columns, out);
}

/// What a product is added to: a matrix, which may be the result, with a factor for each row.
struct ScaledRows {
  MatrixView rows{};
  const float* factors = nullptr;
};

/// A gemm microkernel, down one panel of kVectors vectors.
template <int kVectors>
void multiply_panel(int64_t rows, int64_t depth, MatrixView a, MatrixView b, MatrixView out,
                    ScaledRows addend) {
  constexpr int kRows = kRegisters / 4;
  for (int64_t first = 0; first < rows; first += kRows) {
    F32 sums[kRows][kVectors];
    for_each_register<kRows, kVectors>([&](int i, int j) BRAZEN_INLINE_LAMBDA {
      sums[i][j] = addend.factors == nullptr
                       ? F32{}
                       : addend.rows.get(first + i, j * kLanes) * addend.factors[first + i];
    });
    const MatrixView left = a.from(first);
    for (int64_t at = 0; at < depth; ++at) {
      for_each_register<kRows, kVectors>([&](int i, int j) BRAZEN_INLINE_LAMBDA {
        sums[i][j] = fma(splat(left[i][at]), b.get(at, j * kLanes), sums[i][j]);
      });
    }
    for_each_register<kRows, kVectors>(
        [&](int i, int j) BRAZEN_INLINE_LAMBDA { out.put(first + i, j * kLanes, sums[i][j]); });
  }
}

/// out = a b + addend, over the padded rows and columns.
inline void multiply(int64_t rows, int64_t depth, int64_t columns, MatrixView a, MatrixView b,
                     MatrixView out, ScaledRows addend = {}) {
  for (int64_t at = 0; at < padded(columns); at += 2 * kLanes) {
    const auto panel = at + kLanes < padded(columns) ? multiply_panel<2> : multiply_panel<1>;
    const ScaledRows part =
        addend.factors == nullptr ? addend : ScaledRows{addend.rows.from(0, at), addend.factors};
    panel(padded(rows), depth, a, b.from(0, at), out.from(0, at), part);
  }
}

}  // namespace brazen::cpu::BRAZEN_ISA
