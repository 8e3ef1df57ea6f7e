#pragma once

// What attention's forward and backward kernels share.

#include <algorithm>
#include <cstdint>

#include "core/runtime/backend.h"
#include "cpu/attention/key_values.h"
#include "cpu/attention/mask.h"

namespace brazen::cpu {

/// A run of the queries that use one key head. They are numbered by position and then by head, so a
/// run spans few positions, and wastes little at the edge of a causal mask.
struct Queries {
  int64_t batch, key_head;
  int64_t first, count;
};

/// What a run of at most kPanelQueries queries sees.
struct Visible {
  KeyRange any;  ///< The keys that some query sees.
  KeySpan each[kPanelQueries];
};

/// A problem, as its kernels read it.
class Attention {
 public:
  /// Whole register tiles, and few enough that a tile of scores stays in the first-level cache.
  static constexpr int64_t kTileKeys = 96;

  explicit Attention(const AttentionProblem& given);

  /// Queries [first, first + count), cut at the last, of a pair of batch entry and key head.
  Queries queries(int64_t pair, int64_t first, int64_t count) const {
    return {pair / key_heads, pair % key_heads, first, std::min(count, queries_per_pair - first)};
  }
  int64_t position_of(const Queries& run, int64_t i) const { return (run.first + i) / group; }
  int64_t head_of(const Queries& run, int64_t i) const {
    return run.key_head * group + (run.first + i) % group;
  }

  /// The keys that `causal` and `window` leave to the query at a position.
  KeyRange band(int64_t position) const;
  Visible visible(const Queries& run) const;

  HeadRows keys(const Queries& run) const {
    return {problem.k, problem.pages, run.batch, run.key_head};
  }
  HeadRows values(const Queries& run) const {
    return {problem.v, problem.pages, run.batch, run.key_head};
  }
  /// The rows of a tensor shaped like k or v that a run uses, from `key` on.
  static Matrix key_rows(const Tensor& tensor, const Queries& run, int64_t key = 0) {
    return Matrix::of(tensor, run.batch * tensor.strides[0] + run.key_head * tensor.strides[1] +
                                  key * tensor.strides[2]);
  }
  /// Copies a run's rows of a tensor shaped (B, H, L, width) to padded rows of floats.
  void load_rows(const Tensor& tensor, const Queries& run, float* rows, int64_t stride) const;
  /// The reverse, times `factor`.
  void store_rows(const float* rows, const Queries& run, const Tensor& tensor,
                  float factor = 1) const;
  /// Loads a run's queries, times the scale.
  void load_queries(const Queries& run, float* rows) const;

  /// A query's dense row of the mask, from `key` on.
  const std::byte* mask_row(const Queries& run, int64_t i, int64_t key) const {
    return mask.row(run.batch, head_of(run, i), position_of(run, i), key);
  }
  /// A query's sink; -infinity if there are none.
  float sink(const Queries& run, int64_t i) const;
  /// The state of a panel of queries that has seen only its sinks.
  void start_softmax(const Queries& run, SoftmaxState& state) const;

  /// Fills a tile with the masked scores of a panel of queries against at most kTileKeys keys.
  /// Gives false, leaving it unset, if the mask hides them all.
  bool score(const Queries& run, const Visible& visible, float* query_columns,
             const float* key_rows, KeyRange keys, float* scores,
             Lookahead* lookahead = nullptr) const;

  const AttentionProblem& problem;
  const Mask mask;
  const int64_t key_heads, group, pairs, queries_per_pair, key_count;
  const int64_t key_width, value_width;
  /// The widths of padded rows.
  const int64_t key_stride, value_stride;
  /// The multiply-adds of the forward pass, were nothing hidden.
  const double work;

 private:
  Matrix query_rows(const Tensor& tensor, const Queries& run, int64_t i) const;

  Tensor sinks_;
};

/// Writes `count` padded rows of `width` floats as the columns of a tile.
void rows_to_tile(const float* rows, int64_t count, int64_t width, float* tile);
/// The reverse.
void tile_to_rows(const float* tile, int64_t count, int64_t width, float* rows);

}  // namespace brazen::cpu
