#pragma once

// The one place that knows how keys and values are stored.

#include "core/ops/attention.h"
#include "cpu/dense/gemm_kernels.h"
#include "cpu/quant/quantized_kernels.h"

namespace brazen::cpu {

/// Keys or values whose rows are dense, copied only if they must be.
KeyValues with_dense_rows(KeyValues stored);

/// Whether the products for a few queries take rows in this format.
bool can_stream(std::optional<int64_t> format, int64_t width);

/// The keys or the values of one head. If they are packed, their rows must be dense.
class HeadRows {
 public:
  HeadRows(const KeyValues& stored, int64_t batch, int64_t head);

  /// Writes `count` positions from `first` on as padded rows of floats.
  void widen(int64_t first, int64_t count, float* rows) const;
  Lookahead lookahead(int64_t first, int64_t count) const;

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

  Matrix plain_;
  PackedMatrix packed_;  ///< Plain rows have only its sizes.
};

}  // namespace brazen::cpu
