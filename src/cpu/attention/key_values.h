#pragma once

// The one place that knows how keys and values are stored.

#include "core/ops/attention.h"
#include "cpu/attention/attention_kernels.h"
#include "cpu/dense/gemm_kernels.h"
#include "cpu/quant/quantized_kernels.h"

namespace brazen::cpu {

/// Keys or values whose rows are dense, copied only if they must be.
KeyValues with_dense_rows(KeyValues stored);

/// Whether the products for a few queries take rows in this format.
bool can_stream(std::optional<int64_t> format, int64_t width);

/// Pools in which all rows of all pages and heads are evenly spaced, copied only if they must be.
KeyValues with_even_rows(KeyValues pools);

/// The keys or the values of one head. If they are packed, their rows must be dense. With `pages`,
/// they must be as `with_even_rows` gives them.
class HeadRows {
 public:
  HeadRows(const KeyValues& stored, const std::optional<PageList>& pages, int64_t batch,
           int64_t head);

  /// Writes `count` positions from `first` on as padded rows of floats.
  void widen(int64_t first, int64_t count, float* rows) const;
  /// If a lookahead has run out, moves to it those of the coming positions that adjoin the first.
  void renew(Lookahead& lookahead, KeyRange& coming) const;

  // The rest are for a few queries, and read dense rows once, where they lie, if `can_stream`.

  /// Puts padded rows of queries in the order that `dots` wants.
  void arrange(float* queries, int64_t count) const;
  /// c = a times the transpose of `product.columns` rows from `first` on.
  void dots(const BlockProduct& product, int64_t first) const;
  /// c = a times `product.depth` rows from `first` on.
  void weighted_sums(const BlockProduct& product, int64_t first) const;

 private:
  int64_t stride() const { return round_up(packed_.columns, kRowPadding); }
  bool is_packed() const { return packed_.format != nullptr; }
  /// The row of the matrices that holds a position.
  int64_t row_of(int64_t position) const;
  /// Calls `body(done, count, row)` for runs of at most `most` adjoining rows that make up `count`
  /// positions from `first` on. In pages, `most` is a power of two.
  template <class Body>
  void for_each_run(int64_t first, int64_t count, int64_t most, const Body& body) const;
  /// How many rows lie between a run's first position and the one to prefetch meanwhile.
  int64_t rows_ahead(int64_t position, int64_t most) const;

  Matrix plain_;
  PackedMatrix packed_;  ///< Plain rows have only its sizes.
  const PageList* pages_;
  int64_t page_size_, rows_per_page_;  ///< The latter counts those of all heads.
  int64_t positions_ahead_ = 0;
};

}  // namespace brazen::cpu
