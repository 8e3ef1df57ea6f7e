#include "cpu/dense/gemm.h"

#include <algorithm>
#include <cstdlib>

#include "cpu/dense/gemm_kernels.h"
#include "cpu/dense/gemm_tiling.h"
#include "cpu/pool.h"
#include "cpu/workspace.h"

namespace brazen::cpu {
namespace {

// Up to this many rows, packing the right-hand matrix would cost more than it saves.
constexpr int64_t kSkinnyRows = 16;
// Reading an element from memory takes about as long as this many multiply-adds.
constexpr int64_t kReadCost = 8;

/// Packs a block of a reader's matrix, through a few stored rows at a time.
void pack_from_reader(const Matrix& matrix, int64_t row, int64_t rows, int64_t column,
                      int64_t columns, const Panels& to) {
  constexpr int64_t kRows = kRowPadding;
  const GemmKernels& kernels = gemm_kernels();
  const BlockReader& reader = *matrix.reader;
  const bool transposed = matrix.column_stride == 0;
  if (transposed) {
    std::swap(row, column);
    std::swap(rows, columns);
  }
  const int64_t stride = round_up(columns, kRowPadding);
  Workspace stored(kRows * stride);
  for (int64_t at = 0; at < rows; at += kRows) {
    const int64_t count = std::min(kRows, rows - at);
    reader.read(reader.context, row + at, count, column, columns, stored.data(), stride);
    Panels part = to;
    if (transposed) {
      part.data += at / kernels.panel * to.panel_stride + at % kernels.panel;
      kernels.pack(Matrix::of(stored.data(), 1, stride), columns, count, part);
    } else {
      part.data += at * to.row_stride;
      kernels.pack(Matrix::of(stored.data(), stride), count, columns, part);
    }
  }
}

void pack(const Matrix& matrix, int64_t row, int64_t rows, int64_t column, int64_t columns,
          const Panels& to) {
  if (matrix.reader != nullptr) return pack_from_reader(matrix, row, rows, column, columns, to);
  gemm_kernels().pack(matrix.from(row, column), rows, columns, to);
}

/// One task of a large product. A packed block of b stays in the second-level cache while strips of
/// a pass over it.
void multiply_tile(const Gemm& product, int64_t row, int64_t rows, int64_t column,
                   int64_t columns) {
  const GemmKernels& kernels = gemm_kernels();
  // Both are whole register tiles, and the second is whole cache lines of a transposed a.
  const int64_t strip = std::min<int64_t>(rows, product.a.column_stride == 1 ? 12 : 96);
  const int64_t max_depth = std::min(product.k, kBlockDepth);
  const int64_t a_stride = round_up(max_depth, kRowPadding);
  // One more line keeps the rows of a tile out of each other's cache sets.
  const int64_t sums_stride = round_up(columns, kRowPadding) + kRowPadding;
  const bool one_pass = product.k <= kBlockDepth;

  const int64_t b_size = a_stride * round_up(columns, kernels.panel);
  Workspace memory(b_size + strip * a_stride + (one_pass ? strip : rows) * sums_stride);
  const Panels b{memory.data(), kernels.panel, max_depth * kernels.panel};
  float* a = memory.data() + b_size;
  float* all_sums = a + strip * a_stride;

  // With no depth at all, one pass still writes the zeros.
  for (int64_t step = 0; step == 0 || step < product.k; step += kBlockDepth) {
    const int64_t depth = std::min(kBlockDepth, product.k - step);
    if (depth > 0) pack(product.b, step, depth, column, columns, b);
    for (int64_t at = 0; at < rows; at += strip) {
      const int64_t count = std::min(strip, rows - at);
      float* sums = all_sums + (one_pass ? 0 : at * sums_stride);
      if (depth > 0) pack(product.a, row + at, count, step, depth, kernels.rows_at(a, a_stride));
      Lookahead next = lookahead_for(product.a, row + at + count,
                                     std::min(strip, rows - at - count), step, depth);
      kernels.multiply({count, columns, depth, a, a_stride, 1, sums, sums_stride, step > 0}, b,
                       &next);
      if (step + depth == product.k) {
        kernels.finish(product, row + at, count, column, columns, sums, sums_stride);
      }
    }
  }
}

/// Calls `body(row, rows, column, columns)` for each tile of the output.
template <class Body>
void for_each_tile(const Gemm& product, Tiling tiling, int threads, const Body& body) {
  const int64_t across = ceil_div(product.n, tiling.columns);
  share(threads, ceil_div(product.m, tiling.rows) * across, [&](int64_t task) {
    const int64_t row = task / across * tiling.rows;
    const int64_t column = task % across * tiling.columns;
    body(product, row, std::min(tiling.rows, product.m - row), column,
         std::min(tiling.columns, product.n - column));
  });
}

void multiply_blocked(const Gemm& product, int threads) {
  const bool reads_rows = product.b.reader != nullptr && product.b.column_stride == 1;
  const int64_t multiple = reads_rows ? kReaderColumns : gemm_kernels().panel;
  for_each_tile(product, choose_tiling(product.m, product.n, 6, multiple, threads), threads,
                multiply_tile);
}

/// Whether `multiply_skinny` can read b where it lies.
bool can_stream(const Gemm& product) {
  // A dot product shorter than a vector would waste its lanes.
  return product.m <= kSkinnyRows && product.b.reader == nullptr && product.k > 0 &&
         (product.b.column_stride == 1 || (product.b.row_stride == 1 && product.k >= kRowPadding));
}

/// A few rows times a matrix, which is read once at the speed of memory.
void multiply_skinny(const Gemm& product, int threads) {
  const GemmKernels& kernels = gemm_kernels();
  const int64_t m = product.m;
  const int64_t k = product.k;
  const int64_t a_stride = round_up(k, kRowPadding) + kRowPadding;
  Workspace left(m * a_stride);
  float* a = left.data();
  pack(product.a, 0, m, 0, k, kernels.rows_at(a, a_stride));

  const bool by_dots =
      product.b.row_stride == 1 && (product.b.column_stride != 1 || product.n == 1);
  if (by_dots) kernels.arrange_for_dots(a, a_stride, m, k, product.b.dtype);
  // Dense columns can be shared out finely. Dense rows are best read in long runs, as long as the
  // sums stay in the first-level cache.
  const int64_t wanted =
      by_dots ? std::max(ceil_div(product.n, 8 * threads), kGemmGrain / kReadCost / k)
              : ceil_div(product.n, threads);
  const int64_t pieces = ceil_div(product.n, std::min(wanted, 4096 / m));
  const int64_t width = round_up(ceil_div(product.n, by_dots ? pieces : round_up(pieces, threads)),
                                 by_dots ? kRowPadding : kernels.panel);
  share(threads, ceil_div(product.n, width), [&](int64_t task) {
    const int64_t column = task * width;
    const int64_t columns = std::min(width, product.n - column);
    Workspace sums(m * width);
    if (by_dots) {
      kernels.multiply_dots({m, columns, k, a, a_stride, 1, sums.data(), width},
                            product.b.from(0, column), 0);
    } else {
      // No more rows at once than the processor's prefetcher follows.
      constexpr int64_t kRows = 16;
      for (int64_t step = 0; step < k; step += kRows) {
        kernels.multiply_streamed({m, columns, std::min(kRows, k - step), a + step, a_stride, 1,
                                   sums.data(), width, step > 0},
                                  product.b.from(step, column), kRows);
      }
    }
    kernels.finish(product, 0, m, column, columns, sums.data(), width);
  });
}

void multiply_floats(const Gemm& product, int threads) {
  const Gemm mirrored{product.n,
                      product.m,
                      product.k,
                      product.b.transposed(),
                      product.a.transposed(),
                      product.out.transposed(),
                      product.alpha,
                      product.addend.transposed(),
                      product.beta};
  // The mirrored product writes its output across the grain, which only long sums repay.
  const bool mirror = product.n < product.m && (product.k >= 32 || product.n == 1);
  if (mirror && can_stream(mirrored)) return multiply_skinny(mirrored, threads);
  if (can_stream(product)) return multiply_skinny(product, threads);
  multiply_blocked(product, threads);
}

/// A small output of very long sums has too few tiles to share out, so the sums are cut instead.
void multiply_in_depth_parts(const Gemm& product, int64_t depth, int threads) {
  const int64_t parts = ceil_div(product.k, depth);
  const int64_t stride = round_up(product.n, kRowPadding);
  const int64_t size = product.m * stride;
  const Scratch<float> sums(parts * size);
  share(threads, parts, [&](int64_t part) {
    const int64_t step = part * depth;
    std::fill_n(&sums[part * size], size, 0.0F);
    multiply_floats(
        {product.m, product.n, std::min(depth, product.k - step), product.a.from(0, step),
         product.b.from(step, 0), Matrix::of(&sums[part * size], stride)},
        1);
  });
  for (int64_t part = 1; part < parts; ++part) {
    for (int64_t i = 0; i < size; ++i) sums[i] += sums[part * size + i];
  }
  gemm_kernels().finish(product, 0, product.m, 0, product.n, sums.data(), stride);
}

double& element(const Matrix& matrix, int64_t row, int64_t column) {
  return reinterpret_cast<double*>(
      matrix.data)[row * matrix.row_stride + column * matrix.column_stride];
}

void multiply_tile_of_doubles(const Gemm& product, int64_t row, int64_t rows, int64_t column,
                              int64_t columns) {
  const int64_t max_depth = std::min<int64_t>(product.k, 128);
  const int64_t stride = round_up(columns, kRowPadding);
  const Scratch<double> memory(rows * stride + max_depth * (stride + rows));
  double* sums = memory.data();
  double* b = sums + rows * stride;
  double* a = b + max_depth * stride;
  std::fill(sums, a, 0.0);
  for (int64_t step = 0; step < product.k; step += max_depth) {
    const int64_t depth = std::min(max_depth, product.k - step);
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t p = 0; p < depth; ++p) a[i * depth + p] = element(product.a, row + i, step + p);
    }
    for (int64_t p = 0; p < depth; ++p) {
      for (int64_t j = 0; j < columns; ++j) {
        b[p * stride + j] = element(product.b, step + p, column + j);
      }
    }
    gemm_kernels().multiply_doubles(rows, columns, depth, a, b, sums);
  }
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < columns; ++j) {
      double value = product.alpha * sums[i * stride + j];
      if (product.addend.data != nullptr) {
        value += product.beta * element(product.addend, row + i, column + j);
      }
      element(product.out, row + i, column + j) = value;
    }
  }
}

/// The real (0) or imaginary (1) parts of a complex matrix.
Matrix part_of(const Matrix& matrix, int part) {
  if (matrix.data == nullptr) return {};
  return {matrix.data + part * sizeof(float), float32, 2 * matrix.row_stride,
          2 * matrix.column_stride};
}

void multiply_complex(const Gemm& product, int threads) {
  for (const int part : {0, 1}) {
    const Matrix out = part_of(product.out, part);
    multiply_floats(
        {product.m, product.n, product.k, part_of(product.a, 0), part_of(product.b, part), out,
         product.alpha, part_of(product.addend, part), product.beta},
        threads);
    multiply_floats(
        {product.m, product.n, product.k, part_of(product.a, 1), part_of(product.b, 1 - part), out,
         part == 0 ? -product.alpha : product.alpha, out},
        threads);
  }
}

void multiply(const Gemm& product, int threads) {
  if (product.m == 0 || product.n == 0) return;
  const double work = static_cast<double>(product.m + kReadCost) *
                      static_cast<double>(product.n + kReadCost) *
                      static_cast<double>(product.k + 1);
  threads = threads_for(work, threads);
  if (product.out.dtype == complex64) return multiply_complex(product, threads);
  if (product.out.dtype == float64) {
    // An odd number of lines in a row spreads a column over the cache's sets.
    return for_each_tile(product, {192, 208}, threads, multiply_tile_of_doubles);
  }
  constexpr int64_t kPartDepth = 8192;
  constexpr int64_t kMaxParts = 256;
  if (product.k >= 4 * kPartDepth && product.m <= 64 && product.n <= 64 &&
      product.a.reader == nullptr && product.b.reader == nullptr) {
    return multiply_in_depth_parts(product, std::max(kPartDepth, product.k / kMaxParts), threads);
  }
  multiply_floats(product, threads);
}

}  // namespace

void gemm(const Gemm& product) { multiply(product, thread_count()); }

void for_each_gemm(int64_t count, int64_t work,
                   const std::function<void(int64_t, GemmRunner)>& body) {
  // Even the smallest product takes as long as this many multiply-adds.
  constexpr int64_t kOverhead = 4096;
  if (count < 4 * thread_count() && work >= 4 * kGemmGrain) {
    for (int64_t i = 0; i < count; ++i) body(i, gemm);
    return;
  }
  parallel_for(count, ceil_div(kGemmGrain, work + kOverhead), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      body(i, [](const Gemm& product) { multiply(product, 1); });
    }
  });
}

}  // namespace brazen::cpu
