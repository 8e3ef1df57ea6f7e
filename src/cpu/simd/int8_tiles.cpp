// The product of packed weights with many tokens of int8 activations. Arithmetic bounds it, so a
// panel of rows is unpacked once and serves every token.

#include "cpu/simd/int8_tiles.h"

#include "cpu/simd/int8_outliers.h"

namespace brazen::cpu::BRAZEN_ISA {
namespace {

template <int kStep, int kLargest, bool kBiased, int kTokens>
void multiply_tile(const Unpacked* __restrict w, const std::byte* __restrict arranged,
                   F32* __restrict totals, Span& __restrict span) {
  using Dot = QuadDot<kLargest>;
  constexpr int kQuads = kStep / 4;
  constexpr int kRun = least(Dot::kRun, kQuads);
  const auto* x = reinterpret_cast<const Int8Step<kStep>(*)[kSpan / kStep]>(arranged);
  const auto for_each_sum = [](const auto& body) __attribute__((always_inline)) {
    BRAZEN_UNROLL
    for (int token = 0; token < kTokens; ++token) {
      BRAZEN_UNROLL
      for (int v = 0; v < kTileVectors; ++v) body(token, v);
    }
  };
#pragma GCC unroll 1
  for (int64_t step = 0; step < span.steps; ++step) {
    span.prefetch<kStep, kTokens>(arranged, step);
    const auto add_quad = [&](U32 sum, int token, int v, int quad) __attribute__((always_inline)) {
      return Dot::add(sum, w[v].quads[step * kQuads + quad], x[token][step].codes, quad);
    };
    const auto start = [&](int token) { return broadcast_word(&x[token][step].start); };
    U32 sums[kTokens][kTileVectors] = {};
    if constexpr (Dot::kDirect) {
      for_each_sum([&](int token, int v) { sums[token][v] = start(token); });
      BRAZEN_UNROLL
      for (int quad = 0; quad < kQuads; ++quad) {
        for_each_sum(
            [&](int token, int v) { sums[token][v] = add_quad(sums[token][v], token, v, quad); });
      }
    } else if constexpr (kRun <= 2) {
      // A short run is finished at once, so that the registers can hold the 32-bit sums.
      BRAZEN_UNROLL
      for (int run = 0; run < kQuads; run += kRun) {
        for_each_sum([&](int token, int v) {
          U32 part = add_quad(U32{}, token, v, run);
          if (kRun == 2) part = add_quad(part, token, v, run + 1);
          sums[token][v] = in_order(Dot::flush(sums[token][v], part));
        });
      }
    } else {
      BRAZEN_UNROLL
      for (int run = 0; run < kQuads; run += kRun) {
        U32 parts[kTokens][kTileVectors] = {};
        BRAZEN_UNROLL
        for (int quad = run; quad < run + kRun; ++quad) {
          for_each_sum([&](int token, int v) {
            parts[token][v] = add_quad(parts[token][v], token, v, quad);
          });
        }
        for_each_sum([&](int token, int v) {
          sums[token][v] = Dot::flush(sums[token][v], parts[token][v]);
        });
      }
    }
    if (!Dot::kDirect) for_each_sum([&](int token, int v) { sums[token][v] += start(token); });
    BRAZEN_UNROLL
    for (int v = 0; v < kTileVectors; ++v) {
      BRAZEN_UNROLL
      for (int token = 0; token < kTokens; ++token) {
        F32& total = totals[token * kPanelVectors + v];
        total = add_step<kBiased>(total, sums[token][v], w[v].factors[step], x[token][step]);
      }
    }
    // The totals stay in memory: there are no registers left for them.
    asm volatile("" ::: "memory");
  }
}

/// `tokens` is at least two.
template <int kStep, int kLargest, bool kBiased>
Tile tile_for_tokens(int64_t tokens) {
  Tile tile = nullptr;
  visit_count<kTileTokens - 1>(tokens - 1, [&]<int kOthers>() {
    tile = multiply_tile<kStep, kLargest, kBiased, kOthers + 1>;
  });
  return tile;
}

/// The tile for the narrowest class of codes that holds `largest`.
template <int kStep, bool kBiased>
Tile tile_for_codes(int largest, int64_t tokens) {
  if constexpr (!QuadDot<255>::kDirect) {
    if constexpr (kStep > 16) {
      if (largest <= 15) return tile_for_tokens<kStep, 15, kBiased>(tokens);
    }
    if (largest <= 31) return tile_for_tokens<kStep, 31, kBiased>(tokens);
  }
  if constexpr (QuadDot<255>::kCentre != 0) {
    if (largest <= 63) return tile_for_tokens<kStep, 63, kBiased>(tokens);
  }
  return tile_for_tokens<kStep, 255, kBiased>(tokens);
}

Tile tile_for(const Coding& coding, [[maybe_unused]] bool paired, int64_t tokens) {
#if BRAZEN_LANES == 16
  if (paired) return paired_tile_for(coding, tokens);
#endif
  const auto choose = coding.step == 32
                          ? (coding.biased ? tile_for_codes<32, true> : tile_for_codes<32, false>)
                          : (coding.biased ? tile_for_codes<16, true> : tile_for_codes<16, false>);
  return choose(coding.largest, tokens);
}

/// The outliers' terms for a panel of rows, from the spans that the tiles have unpacked anyway.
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
    for (int64_t i = 0; i < count_; ++i) tokens_[i].next = tokens_[i].first;
    std::memset(sums_, 0, count_ * sizeof(sums_[0]));
  }

  void add_span(const Unpacked* panel, int64_t vectors, const Coding coding, int64_t column) {
    for (int64_t i = 0; i < count_; ++i) {
      Token& token = tokens_[i];
      for (; token.next != token.end && token.next->code < column + kSpan; ++token.next) {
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
  PanelProduct(const PackedMatrix& w, const std::byte* arranged, const FloatRows& out)
      : w_(w),
        unpacker_(unpacker_for_products(*w.format)),
        arranged_(arranged),
        out_(out),
        paired_(pairs_quads(unpacker_.coding, out.count)),
        tiles_((out.count + kTileTokens - 1) / kTileTokens),
        small_tokens_(out.count / tiles_),
        large_tiles_(out.count % tiles_),
        small_(tile_for(unpacker_.coding, paired_, small_tokens_)),
        large_(tile_for(unpacker_.coding, paired_, least(small_tokens_ + 1, kTileTokens))),
        outliers_(OutlierLists(w, arranged, out.count), out.count) {}

  /// Takes rows [first, first + rows), and prefetches the `next_rows` after them.
  void multiply(int64_t first, int64_t rows, int64_t next_rows) {
    MatrixLanes lanes[kPanelVectors];
    int64_t vectors = 0;
    for (; vectors * kLanes < rows || vectors % kTileVectors != 0; ++vectors) {
      const int64_t start = least(vectors * kLanes, rows - 1);
      lanes[vectors].point_at(w_, first + start, least(kLanes, rows - start));
      lanes[vectors].shortens_scales = true;
      lanes[vectors].prefetch_rows_on(kPanelRows);
      lanes[vectors].codes.ahead = first == prefetched_ ? 0 : kPrefetchDistance;
    }
    Span span = span_that_prefetches(first + rows, next_rows, vectors);
    if (span.prefetch_bytes != 0) prefetched_ = first + rows;
    std::memset(totals_, 0, out_.count * sizeof(totals_[0]));
    outliers_.begin_panel();
    const int step = unpacker_.coding.step;
    const int64_t x_bytes = span_bytes(step);
    const std::byte* x = arranged_;
    for (int64_t column = 0; column < w_.columns; column += kSpan) {
      const int64_t count = least(kSpan, w_.columns - column);
      span.steps = count / step;
      for (int64_t v = 0; v < vectors; ++v) unpacker_.unpack(lanes[v], column, count, panel_[v]);
      outliers_.add_span(panel_, vectors, unpacker_.coding, column);
#if BRAZEN_LANES == 16
      for (int64_t v = 0; paired_ && v < vectors; ++v) pair_weights(panel_[v], span.steps);
#endif
      for (int64_t i = 0, token = 0; i < tiles_; ++i) {
        const Tile tile = i < large_tiles_ ? large_ : small_;
        for (int64_t v = 0; v < vectors; v += kTileVectors)
          tile(panel_ + v, x, totals_[token] + v, span);
        if (tiles_ >= kManyTiles && i >= tiles_ - kManyTiles) {
          const bool is_last = column + count == w_.columns;
          const int64_t share = (tiles_ - 1 - i) * (kPanelRows / kManyTiles);
          const int64_t row = (is_last ? first + rows : first) + share;
          prefetch_span(row, least(kPanelRows / kManyTiles, w_.rows - row),
                        is_last ? 0 : column + count);
        }
        const int64_t tokens = small_tokens_ + int64_t{i < large_tiles_};
        if (column + count == w_.columns) prefetch_output(token, tokens, first, rows);
        token += tokens;
        x += tokens * x_bytes;
      }
    }
    outliers_.add_to(totals_);
    for (int64_t token = 0; token < out_.count; ++token)
      write_floats(out_, token, first, rows, totals_[token]);
  }

 private:
  /// With this many tiles, the activations push the prefetched panel out of the second-level cache.
  /// So the last of a span's tiles each ask again for some rows of the next span.
  static constexpr int64_t kManyTiles = 16;

  BRAZEN_INLINE void prefetch_span(int64_t first, int64_t rows, int64_t column) const {
    const quant::Format& format = *w_.format;
    const int shift = __builtin_ctz(format.group_size);
    const int64_t group = column >> shift, bytes = (kSpan >> shift) * format.block_bytes;
    for (int64_t row = first; row < first + rows; ++row) {
      const std::byte* codes = w_.codes.data + row * w_.codes.stride + group * format.block_bytes;
      for (int64_t at = 0; at < bytes + kCacheLine; at += kCacheLine)
        __builtin_prefetch(codes + at, 0, 2);
      for (const ByteRows* array : {&w_.scales, &w_.biases}) {
        if (array->data != nullptr)
          __builtin_prefetch(array->data + row * array->stride + group * size_of(w_.scale_dtype), 0,
                             2);
      }
    }
  }

  /// Each token's results go to lines of their own, which the processor cannot foresee.
  BRAZEN_INLINE void prefetch_output(int64_t first_token, int64_t tokens, int64_t first,
                                     int64_t rows) const {
    const int64_t size = size_of(out_.dtype);
    for (int64_t token = first_token; token < first_token + tokens; ++token) {
      for (int64_t at = first * size; at < (first + rows) * size; at += kCacheLine)
        __builtin_prefetch(out_.rows[token] + at, 0, 2);
    }
  }

  /// Spreads the prefetching of some rows over the steps of a panel.
  Span span_that_prefetches(int64_t first, int64_t rows, int64_t vectors) const {
    // Only rows that follow each other can be cut into streams anywhere.
    if (rows == 0 || !rows_adjoin(w_)) return {};
    const int64_t row_bytes = w_.codes.stride;
    const int64_t stream = rows * row_bytes / kLanes;
    const int64_t steps = tiles_ * (vectors / kTileVectors) * (w_.columns / unpacker_.coding.step);
    const int64_t turns = (stream + steps * Prefetcher::kTurn - 1) / (steps * Prefetcher::kTurn);
    const std::byte* start = w_.codes.data + first * row_bytes;
    return {0, {start, stream}, turns * Prefetcher::kTurn, start + stream};
  }

  const PackedMatrix& w_;
  const Unpacker& unpacker_;
  const std::byte* arranged_;
  const FloatRows& out_;
  bool paired_;
  // Tiles are of nearly equal size, since one with few tokens cannot keep the multipliers busy.
  int64_t tiles_, small_tokens_, large_tiles_;
  Tile small_, large_;
  int64_t prefetched_ = -1;  ///< The first row of the panel that the last one prefetched.
  Unpacked panel_[kPanelVectors];
  F32 totals_[kMaxTokens][kPanelVectors];
  PanelOutliers outliers_;
};

}  // namespace

void multiply_tiles(const PackedMatrix& w, int64_t first, int64_t last, const std::byte* arranged,
                    const FloatRows& out) {
  PanelProduct product(w, arranged, out);
  for (int64_t row = first; row < last; row += kPanelRows) {
    const int64_t rows = least(kPanelRows, last - row);
    product.multiply(row, rows, least(kPanelRows, last - row - rows));
  }
}

}  // namespace brazen::cpu::BRAZEN_ISA
