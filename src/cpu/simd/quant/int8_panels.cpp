// Packed weights times many tokens of int8 activations. Arithmetic bounds it, so a panel of rows is
// unpacked once, a chunk at a time, and serves every token.

#include "cpu/simd/quant/int8_panels.h"

namespace brazen::cpu::BRAZEN_ISA {
namespace {

/// The outliers' terms for a panel of rows, from the chunks that the tiles have unpacked anyway.
class PanelOutliers {
 public:
  PanelOutliers(const OutlierLists& lists, int64_t tokens) {
    for (int64_t token = 0; token < tokens; ++token) {
      const std::span<const Outlier> list = lists[token];
      if (!list.empty())
        tokens_[count_++] = {token, list.data(), list.data() + list.size(), nullptr};
    }
  }

  void begin_panel() {
    for (int64_t i = 0; i < count_; ++i) {
      tokens_[i].next = tokens_[i].first;
      for (F32& sum : sums_[i]) sum = F32{};
    }
  }

  void add_chunk(const Unpacked* panel, int64_t vectors, const Coding coding, int64_t column) {
    for (int64_t i = 0; i < count_; ++i) {
      Token& token = tokens_[i];
      for (; token.next != token.end && token.next->code < column + kChunk; ++token.next) {
        const Outlier outlier = *token.next;
        for (int64_t v = 0; v < vectors; ++v)
          sums_[i][v] = add_outlier(sums_[i][v], panel[v], coding, column, outlier);
      }
    }
  }

  void add_to(F32 (*totals)[kPanelVectors]) const {
    for (int64_t i = 0; i < count_; ++i) {
      for (int v = 0; v < kPanelVectors; ++v) totals[tokens_[i].index][v] += sums_[i][v];
    }
  }

 private:
  struct Token {
    int64_t index;
    const Outlier *first, *end, *next;
  };

  int64_t count_ = 0;  ///< Of the tokens that have outliers.
  Token tokens_[kMaxTokens];
  F32 sums_[kMaxTokens][kPanelVectors];
};

/// Multiplies two or more tokens by one panel of rows after another.
class PanelProduct {
 public:
  PanelProduct(const Microkernel& microkernel, const MatmulJob& job)
      : microkernel_(microkernel), job_(job) {}

  /// Takes rows [first, first + rows), and prefetches the `next_rows` after them, or else the next
  /// matrix's first.
  void multiply(int64_t first, int64_t rows, int64_t next_rows) {
    RowGroup groups[kPanelVectors];
    int64_t vectors = 0;
    for (; vectors * kLanes < rows || vectors % kTileVectors != 0; ++vectors) {
      const int64_t start = least(vectors * kLanes, rows - 1);
      RowGroup& group = groups[vectors] = {&w_, true};
      group.point_at(first + start, least(kLanes, rows - start));
      group.prefetch_rows_on(kPanelRows);
      group.codes.ahead = first == prefetched_ ? 0 : kPrefetchDistance;
    }
    Chunk chunk = next_rows == 0 && job_.next != nullptr
                      ? chunk_that_prefetches(*job_.next, 0, least(kPanelRows, w_.rows), vectors)
                      : chunk_that_prefetches(w_, first + rows, next_rows, vectors);
    if (chunk.bytes_per_step != 0) prefetched_ = first + rows;
    std::memset(totals_, 0, job_.x.count * sizeof(totals_[0]));
    outliers_.begin_panel();
    const int step = unpacker_.coding.step;
    const int64_t x_bytes = chunk_bytes(step);
    const std::byte* x = job_.packed;
    for (int64_t column = 0; column < w_.columns; column += kChunk) {
      const int64_t count = least(kChunk, w_.columns - column);
      chunk.steps = count / step;
      for (int64_t v = 0; v < vectors; ++v) unpacker_.unpack(groups[v], column, count, panel_[v]);
      outliers_.add_chunk(panel_, vectors, unpacker_.coding, column);
      for (int64_t v = 0; microkernel_.prepare != nullptr && v < vectors; ++v)
        microkernel_.prepare(panel_[v], unpacker_.coding, chunk.steps);
      for (int64_t i = 0, token = 0; i < tiles_; ++i) {
        const Tile tile = i < large_tiles_ ? large_ : small_;
        for (int64_t v = 0; v < vectors; v += kTileVectors)
          tile(panel_ + v, x, totals_[token] + v, chunk);
        if (tiles_ >= kManyTiles && i >= tiles_ - kManyTiles) {
          const bool is_last = column + count == w_.columns;
          const int64_t share = (tiles_ - 1 - i) * (kPanelRows / kManyTiles);
          const int64_t row = (is_last ? first + rows : first) + share;
          prefetch_chunk(row, least(kPanelRows / kManyTiles, w_.rows - row),
                         is_last ? 0 : column + count);
        }
        const int64_t tokens = small_tokens_ + int64_t{i < large_tiles_};
        if (column + count == w_.columns) prefetch_output(token, tokens, first, rows);
        token += tokens;
        x += tokens * x_bytes;
      }
    }
    outliers_.add_to(totals_);
    for (int64_t token = 0; token < job_.x.count; ++token)
      finish(job_.epilogue, token, first, rows, 1, totals_[token]);
  }

 private:
  /// With this many tiles, the activations push the prefetched panel out of the second-level cache.
  /// So the last of a chunk's tiles each ask again for some rows of the next chunk.
  static constexpr int64_t kManyTiles = 16;

  BRAZEN_INLINE void prefetch_chunk(int64_t first, int64_t rows, int64_t column) const {
    const quant::Format& format = *w_.format;
    const int shift = __builtin_ctz(format.group_size);
    const int64_t group = column >> shift, bytes = (kChunk >> shift) * format.block_bytes;
    for (int64_t row = first; row < first + rows; ++row) {
      prefetch_bytes(w_.codes.data + row * w_.codes.stride + group * format.block_bytes,
                     bytes + kCacheLine);
      for (const ByteRows* array : {&w_.scales, &w_.biases}) {
        if (array->data != nullptr)
          prefetch(array->data, row * array->stride + group * size_of(w_.scale_dtype));
      }
    }
  }

  /// Each token's results go to lines of their own, which the processor cannot foresee.
  BRAZEN_INLINE void prefetch_output(int64_t first_token, int64_t tokens, int64_t first,
                                     int64_t rows) const {
    const FloatRows& out = job_.epilogue.out;
    for (int64_t token = first_token; token < first_token + tokens; ++token)
      prefetch_bytes(out.rows[token] + first * size_of(out.dtype), rows * size_of(out.dtype));
  }

  /// Spreads the prefetching of some rows over the steps of a panel.
  Chunk chunk_that_prefetches(const PackedMatrix& w, int64_t first, int64_t rows,
                              int64_t vectors) const {
    // Only rows that follow each other can be cut into streams anywhere.
    if (rows == 0 || !w.rows_adjoin()) return {};
    const int64_t row_bytes = w.codes.stride;
    const int64_t stream = rows * row_bytes / kLanes;
    const int64_t steps = tiles_ * (vectors / kTileVectors) * (w_.columns / unpacker_.coding.step);
    const int64_t bursts = (stream + steps * Prefetcher::kBurst - 1) / (steps * Prefetcher::kBurst);
    const std::byte* start = w.codes.data + first * row_bytes;
    return {0, {start, stream}, bursts * Prefetcher::kBurst, start + stream};
  }

  const Microkernel& microkernel_;
  const MatmulJob& job_;
  const PackedMatrix& w_ = *job_.w;
  const Unpacker& unpacker_ = unpacker_for(*w_.format);
  // Tiles are of nearly equal size, since one with few tokens cannot keep the multipliers busy.
  const int64_t tiles_ = (job_.x.count + microkernel_.tokens - 1) / microkernel_.tokens;
  const int64_t small_tokens_ = job_.x.count / tiles_, large_tiles_ = job_.x.count % tiles_;
  const Tile small_ = microkernel_.tile_for(*w_.format, small_tokens_);
  const Tile large_ = microkernel_.tile_for(*w_.format, small_tokens_ + 1);
  int64_t prefetched_ = -1;  ///< The first row of the panel that the last one prefetched.
  Unpacked panel_[kPanelVectors];
  F32 totals_[kMaxTokens][kPanelVectors];
  PanelOutliers outliers_{OutlierLists(job_), job_.x.count};
};

}  // namespace

void multiply_panels(const Microkernel& microkernel, const MatmulJob& job, int64_t first,
                     int64_t last) {
  PanelProduct product(microkernel, job);
  // Reading prefetches the later panels' scales.
  for (const ByteRows* array : {&job.w->scales, &job.w->biases}) {
    const int64_t row_bytes = least(array->stride, job.w->codes.stride);
    if (array->data != nullptr)
      prefetch_bytes(array->data + first * array->stride,
                     least(kPanelRows, last - first) * row_bytes);
  }
  for (int64_t row = first; row < last; row += kPanelRows) {
    const int64_t rows = least(kPanelRows, last - row);
    product.multiply(row, rows, least(kPanelRows, last - row - rows));
  }
}

bool panels_support(const PackedMatrix& w, int64_t tokens) {
  return tokens > 1 && unpacker_for(*w.format).coding.codes == Codes::integers;
}

}  // namespace brazen::cpu::BRAZEN_ISA
