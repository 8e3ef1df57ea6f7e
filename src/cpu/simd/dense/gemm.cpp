#include "cpu/dense/gemm_kernels.h"
#include "cpu/simd/base/rows.h"

namespace brazen::cpu::BRAZEN_ISA {
namespace {

// A tile's sums, one row of b and one element of a fill the registers: 29 of 32, or 15 of 16.
constexpr int kTileRows = 6;
constexpr int kTileVectors = kRegisters / 8;
constexpr int kPanel = kTileVectors * kLanes;
// Products that wait on memory gain nothing from taller tiles.
constexpr int kStreamRows = 4;

BRAZEN_INLINE float* column_of(const Panels& panels, uint64_t column) {
  return panels.data + static_cast<int64_t>(column / kPanel) * panels.panel_stride +
         column % kPanel;
}

template <class T>
void pack_rows(const T* source, int64_t stride, int64_t rows, int64_t columns, Panels to) {
  for (int64_t row = 0; row < rows; ++row, source += stride, to.data += to.row_stride) {
    for_each_vector(columns, [&](auto at) { store(column_of(to, at.at), at.get(source)); });
  }
}

template <class T>
void pack_columns(const T* source, int64_t stride, int64_t rows, int64_t columns, Panels to) {
  for (int64_t column = 0; column < columns; column += kLanes) {
    const T* first = source + column * stride;
    const int64_t width = least(columns - column, kLanes);
    float* out = column_of(to, column);
    for_each_vector(rows, [&](auto at) {
      F32 square[kLanes];
      if (width == kLanes && at.count == kLanes) {
        BRAZEN_UNROLL
        for (int i = 0; i < kLanes; ++i) {
          square[i] = widen(first + i * stride + at.at);
          prefetch(first + i * stride + at.at, kLanes * stride * int64_t{sizeof(T)});
        }
      } else {
        F32 edge[kLanes] = {};
        for (int64_t i = 0; i < width; ++i) edge[i] = at.get(first + i * stride);
        BRAZEN_UNROLL
        for (int i = 0; i < kLanes; ++i) square[i] = edge[i];
      }
      transpose_lanes(square);
      BRAZEN_UNROLL
      for (int i = 0; i < kLanes; ++i) {
        if (i < at.count) store(out + (at.at + i) * to.row_stride, square[i]);
      }
    });
  }
}

/// Up to a vector of elements that lie `stride` apart, followed by zeros.
template <class T>
[[gnu::noinline]] F32 widen_strided(const T* source, int64_t stride, int64_t count) {
  T gathered[kLanes] = {};
  for (int64_t i = 0; i < count; ++i) gathered[i] = source[i * stride];
  return widen(gathered);
}

void pack(const Matrix& source, int64_t rows, int64_t columns, const Panels& to) {
  visit_float(source.dtype, [&]<class T>() {
    const T* data = reinterpret_cast<const T*>(source.data);
    const int64_t step = source.column_stride;
    if (step == 1 || columns == 1) return pack_rows(data, source.row_stride, rows, columns, to);
    if (source.row_stride == 1) return pack_columns(data, step, rows, columns, to);
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t column = 0; column < columns; column += kLanes) {
        store(column_of(to, column) + row * to.row_stride,
              widen_strided(data + row * source.row_stride + column * step, step,
                            least(columns - column, kLanes)));
      }
    }
  });
}

void scale(float* values, int64_t row_stride, int64_t rows, int64_t columns, float factor) {
  for (int64_t row = 0; row < rows; ++row, values += row_stride) {
    for (int64_t i = 0; i < columns; i += kLanes) store(values + i, load<F32>(values + i) * factor);
  }
}

void finish(const Gemm& product, int64_t row, int64_t rows, int64_t column, int64_t columns,
            const float* sums, int64_t sums_stride) {
  visit_float(product.out.dtype, [&]<class T>() {
    const int64_t step = product.out.column_stride;
    const auto out_at = [&](int64_t r, int64_t at) {
      return reinterpret_cast<T*>(product.out.data) + (row + r) * product.out.row_stride +
             (column + at) * step;
    };
    if (product.addend.data == nullptr) {
      for (int64_t r = 0; r < rows; ++r) {
        store_row(sums + r * sums_stride, product.alpha, columns, out_at(r, 0), step);
      }
      return;
    }
    constexpr int64_t kPiece = 512;
    alignas(64) float addend[kPiece], total[kPiece];
    for (int64_t at = 0; at < columns; at += kPiece) {
      const int64_t count = least(columns - at, kPiece);
      for (int64_t r = 0; r < rows; ++r) {
        if (r == 0 || product.addend.row_stride != 0) {  // A bias is the same for every row.
          pack(product.addend.from(row + r, column + at), 1, count, {addend, 0, kPanel});
        }
        for (int64_t i = 0; i < count; i += kLanes) {
          store(total + i, fma(load<F32>(sums + r * sums_stride + at + i), splat(product.alpha),
                               load<F32>(addend + i) * product.beta));
        }
        store_row(total, 1, count, out_at(r, at), step);
      }
    }
  });
}

/// Loads two vectors' worth. Bfloat16 comes as even and odd elements, which halves the work.
template <class T>
BRAZEN_INLINE Pair<F32> widen_pair(const T* source) {
  if constexpr (std::is_same_v<T, bfloat16_t>) {
    const auto words = load<U32>(source);
    return {as<F32>(words << 16), as<F32>(words & 0xffff0000U)};
  }
  return {widen(source), widen(source + kLanes)};
}

/// The right-hand matrix of a tile, packed and in the cache.
struct PackedRight {
  static constexpr int kMaxRows = kTileRows;
  static constexpr bool kPadded = true;

  Panels panels;
  Lookahead* lookahead;

  const float* start(int64_t column) const { return column_of(panels, column); }
  int64_t row_stride() const { return panels.row_stride; }
  template <int kCount>
  BRAZEN_INLINE void reading(const float* /*first*/) const {}
  BRAZEN_INLINE void between_steps() const {
    Lookahead* next = lookahead;
    if (next == nullptr || next->rows <= 0) return;
    prefetch_bytes(address(next->row, next->offset), 2 * kCacheLine);
    next->offset += 2 * kCacheLine;
    if (next->offset < next->row_bytes) return;
    next->offset = 0;
    if (--next->rows > 0) next->row += next->stride_bytes;
  }
};

/// The right-hand matrix of a tile, as its owner stores it.
template <class T>
struct StreamedRight {
  static constexpr int kMaxRows = kStreamRows;
  static constexpr bool kPadded = false;

  const T* data;
  int64_t stride, bytes_ahead;

  const T* start(int64_t column) const { return data + column; }
  int64_t row_stride() const { return stride; }
  template <int kCount>
  BRAZEN_INLINE void reading(const T* first) const {
    prefetch_bytes(address(first, bytes_ahead), kCount * sizeof(T));
  }
  BRAZEN_INLINE void between_steps() const {}
};

/// The register tile at (row, column). A partial one is one vector wide, and ends b's rows.
template <int kRows, int kVectors, bool kPartial, class Right>
[[gnu::noinline]] void tile(const BlockProduct& product, const Right& right, int64_t row,
                            int64_t column) {
  // Often enough to fetch a strip of a while the one before it passes over 512 columns.
  constexpr int64_t kStepsPerLookahead = 1024 / kPanel;
  const int64_t a_row = product.a_row_stride;
  const int64_t a_step = product.a_column_stride;
  const int64_t b_step = right.row_stride();
  const int64_t c_row = product.c_row_stride;
  const float* a = product.a + row * a_row;
  const auto* b = right.start(column);
  float* c = product.c + row * c_row + column;

  F32 sums[kRows][kVectors];
  for_each_register<kRows, kVectors>([&](int i, int j) BRAZEN_INLINE_LAMBDA {
    sums[i][j] = F32{};
    if (Right::kPadded && j * sizeof(F32) % kCacheLine == 0) prefetch(c + i * c_row + j * kLanes);
  });
  for (int64_t left = product.depth; left > 0;) {
    right.between_steps();
    // The last run takes the remainder too, which also keeps the compiler from unrolling it whole.
    const int64_t steps = left < 2 * kStepsPerLookahead ? left : kStepsPerLookahead;
    left -= steps;
    for (int64_t step = steps; step > 0; --step) {
      F32 line[kVectors];
      if constexpr (kVectors == 1) line[0] = Cursor<kPartial>{0, product.columns - column}.get(b);
      BRAZEN_UNROLL
      for (int j = 0; j + 1 < kVectors; j += 2) {
        const Pair<F32> pair = widen_pair(b + j * kLanes);
        line[j] = pair.first;
        line[j + 1] = pair.second;
      }
      right.template reading<kVectors * kLanes>(b);
      for_each_register<kRows, kVectors>([&](int i, int j) BRAZEN_INLINE_LAMBDA {
        sums[i][j] = fma(splat(a[i * a_row]), line[j], sums[i][j]);
      });
      a += a_step;
      b += b_step;
    }
  }
  const bool accumulate = product.accumulate;
  for_each_register<kRows, kVectors>([&](int i, int j) BRAZEN_INLINE_LAMBDA {
    F32 sum = sums[i][j];
    if constexpr (kVectors > 1 && std::is_same_v<decltype(b), const bfloat16_t*>) {
      const auto [first, second] = interleave(sums[i][j & ~1], sums[i][j | 1]);
      sum = j % 2 == 0 ? first : second;
    }
    float* out = c + i * c_row + j * kLanes;
    store(out, accumulate ? sum + load<F32>(out) : sum);
  });
}

/// Covers kRows rows with tiles, the widest first.
template <int kRows, class Right>
BRAZEN_INLINE void tile_row(const BlockProduct& product, const Right& right, int64_t row) {
  const int64_t end = Right::kPadded ? round_up(product.columns, kLanes) : product.columns;
  int64_t column = 0;
  for (; column + kPanel <= end; column += kPanel) {
    tile<kRows, kTileVectors, false>(product, right, row, column);
  }
  if (kTileVectors > 2 && column + 2 * kLanes <= end) {
    tile<kRows, 2, false>(product, right, row, column);
    column += 2 * kLanes;
  }
  if (column + kLanes <= end) {
    tile<kRows, 1, false>(product, right, row, column);
    column += kLanes;
  }
  if (column < end) tile<kRows, 1, !Right::kPadded>(product, right, row, column);
}

template <class Right>
void cover_with_tiles(const BlockProduct& product, const Right& right) {
  constexpr int kRows = Right::kMaxRows;
  int64_t row = 0;
  if constexpr (Right::kPadded && kTileVectors > 2) {
    // Half a panel leaves registers for more rows, which then share each load of b.
    constexpr int kTallRows = 8;
    if (ceil_div(product.columns, kLanes) == 2) {
      for (; row + kTallRows <= product.rows; row += kTallRows) {
        tile<kTallRows, 2, false>(product, right, row, 0);
      }
    }
  }
  while (row < product.rows) {
    // A very short tile cannot hide the latency of its sums, so the last two share the rows evenly.
    const int64_t left = product.rows - row;
    const int64_t rows = left <= kRows ? left : least((left + 1) / 2, kRows);
    visit_count<1, kRows>(rows, [&]<int kCount>() { tile_row<kCount>(product, right, row); });
    row += rows;
  }
}

void multiply(const BlockProduct& product, const Panels& b, Lookahead* lookahead) {
  cover_with_tiles(product, PackedRight{b, lookahead});
}

void multiply_streamed(const BlockProduct& product, const Matrix& b, int64_t rows_ahead) {
  visit_float(b.dtype, [&]<class T>() {
    cover_with_tiles(product, StreamedRight<T>{reinterpret_cast<const T*>(b.data), b.row_stride,
                                               rows_ahead * b.row_stride * int64_t{sizeof(T)}});
  });
}

// As many as let `fold_each` finish a whole tile of dot products at once.
constexpr int kDotColumns = kLanes / kStreamRows;

/// The dot products of kRows rows of a with kDotColumns columns of b.
template <int kRows, class T>
BRAZEN_INLINE void dot_tile(const BlockProduct& product, int64_t row, int64_t column,
                            const StreamedRight<T>& right) {
  const float* a = product.a + row * product.a_row_stride;
  const T* b = right.data + column * right.stride;
  F32 sums[kLanes];
  BRAZEN_UNROLL
  for (int i = 0; i < kLanes; ++i) sums[i] = F32{};
  const auto add = [&](const F32(&line)[kDotColumns], int64_t at) BRAZEN_INLINE_LAMBDA {
    for_each_register<kRows, kDotColumns>([&](int i, int j) BRAZEN_INLINE_LAMBDA {
      F32& sum = sums[i * kDotColumns + j];
      sum = fma(load<F32>(a + i * product.a_row_stride + at), line[j], sum);
    });
  };
  int64_t at = 0;
  for (; at + 2 * kLanes <= product.depth; at += 2 * kLanes) {
    F32 first[kDotColumns];
    F32 second[kDotColumns];
    BRAZEN_UNROLL
    for (int j = 0; j < kDotColumns; ++j) {
      const Pair<F32> pair = widen_pair(b + j * right.stride + at);
      first[j] = pair.first;
      second[j] = pair.second;
      right.template reading<2 * kLanes>(b + j * right.stride + at);
    }
    add(first, at);
    add(second, at + kLanes);
  }
  for (; at < product.depth; at += kLanes) {
    F32 line[kDotColumns];
    const int64_t count = product.depth - at;
    BRAZEN_UNROLL
    for (int j = 0; j < kDotColumns; ++j) {
      const T* rest = b + j * right.stride + at;
      line[j] = count < kLanes ? widen_first(rest, count) : widen(rest);
    }
    add(line, at);
  }
  float totals[kLanes];
  store(totals, fold_each(sums, kAdd));
  BRAZEN_UNROLL
  for (int i = 0; i < kRows; ++i) {
    std::memcpy(product.c + (row + i) * product.c_row_stride + column, totals + i * kDotColumns,
                kDotColumns * sizeof(float));
  }
}

/// Covers columns [begin, end) of `rows` (at most kRows) rows with tiles of dot products.
template <int kRows, class T>
[[gnu::noinline]] void dot_tiles(const BlockProduct& shared, int64_t row, int64_t rows,
                                 int64_t begin, int64_t end, const StreamedRight<T> right) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return dot_tiles<kRows - 1>(shared, row, rows, begin, end, right);
  }
  // A copy, which the stores to c cannot alias.
  const BlockProduct product = shared;
  for (int64_t column = begin; column < end; column += kDotColumns) {
    dot_tile<kRows>(product, row, column, right);
  }
}

template <class T>
void dots(const BlockProduct& product, const T* data, int64_t stride, int64_t columns_ahead) {
  // Whole tiles that cover the latency of memory. They also stay in the cache for all rows of a.
  constexpr int64_t kBytesAhead = 4096;
  const int64_t run =
      kDotColumns * ceil_div(kBytesAhead, product.depth * kDotColumns * int64_t{sizeof(T)} + 1);
  const int64_t ahead = columns_ahead != 0 ? columns_ahead : run;
  const StreamedRight<T> right{data, stride, ahead * stride * int64_t{sizeof(T)}};
  const int64_t whole = product.columns / kDotColumns * kDotColumns;
  for (int64_t column = 0; column < whole; column += run) {
    for (int64_t row = 0; row < product.rows; row += kStreamRows) {
      dot_tiles<kStreamRows>(product, row, product.rows - row, column, least(column + run, whole),
                             right);
    }
  }
  // Each column that is left over fills a tile with copies of itself, of which one is kept.
  for (int64_t column = whole; column < product.columns; ++column) {
    for (int64_t row = 0; row < product.rows; row += kStreamRows) {
      float copies[kStreamRows * kDotColumns];
      BlockProduct edge = product;
      edge.a += row * product.a_row_stride;
      edge.c = copies;
      edge.c_row_stride = kDotColumns;
      const int64_t rows = least(product.rows - row, kStreamRows);
      dot_tiles<kStreamRows>(edge, 0, rows, 0, 1, StreamedRight<T>{data + column * stride, 0, 0});
      for (int64_t i = 0; i < rows; ++i) {
        product.c[(row + i) * product.c_row_stride + column] = copies[i * kDotColumns];
      }
    }
  }
}

void arrange_for_dots(float* a, int64_t row_stride, int64_t rows, int64_t depth, Dtype b_dtype) {
  if (b_dtype != bfloat16) return;
  for (int64_t row = 0; row < rows; ++row, a += row_stride) {
    for (int64_t at = 0; at + 2 * kLanes <= depth; at += 2 * kLanes) {
      store(a + at, deinterleave(load<F32>(a + at), load<F32>(a + at + kLanes)));
    }
  }
}

void multiply_dots(const BlockProduct& product, const Matrix& b, int64_t columns_ahead) {
  visit_float(b.dtype, [&]<class T>() {
    dots(product, reinterpret_cast<const T*>(b.data), b.column_stride, columns_ahead);
  });
}

void multiply_doubles(int64_t rows, int64_t columns, int64_t depth, const double* a,
                      const double* b, double* c) {
  const int64_t stride = round_up(columns, kRowPadding);
  for (int64_t column = 0; column < columns; column += kLanes) {
    for (int64_t row = 0; row < rows; row += kTileRows) {
      constexpr int kWidth = kLanes / 2;
      F64 sums[kTileRows][2] = {};
      for (int64_t step = 0; step < depth; ++step) {
        for_each_register<kTileRows, 2>([&](int i, int j) BRAZEN_INLINE_LAMBDA {
          const F64 factor = a[least(row + i, rows - 1) * depth + step] - F64{};
          sums[i][j] = fma(factor, load<F64>(b + step * stride + column + j * kWidth), sums[i][j]);
        });
      }
      for_each_register<kTileRows, 2>([&](int i, int j) BRAZEN_INLINE_LAMBDA {
        double* out = c + (row + i) * stride + column + j * kWidth;
        if (row + i < rows) store(out, load<F64>(out) + sums[i][j]);
      });
    }
  }
}

}  // namespace

constinit const GemmKernels gemm_kernels{kPanel,           pack,          scale,
                                         finish,           multiply,      multiply_streamed,
                                         arrange_for_dots, multiply_dots, multiply_doubles};

}  // namespace brazen::cpu::BRAZEN_ISA
