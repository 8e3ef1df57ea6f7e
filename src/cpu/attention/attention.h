#pragma once

// What attention's forward and backward kernels share.

#include <algorithm>
#include <cstdint>

#include "core/ops/fast.h"
#include "core/runtime/backend.h"
#include "cpu/attention/attention_kernels.h"
#include "cpu/dense/gemm_kernels.h"

namespace brazen::cpu {

/// The keys in [begin, end).
struct KeyRange {
  int64_t begin, end;

  int64_t size() const { return end - begin; }
  /// The part inside `bounds`. It lies inside them even when it is empty.
  KeyRange within(KeyRange bounds) const {
    const int64_t first = std::clamp(begin, bounds.begin, bounds.end);
    return {first, std::clamp(end, first, bounds.end)};
  }
};

/// A run of the queries that use one key head. They are numbered by position and then by head, so a
/// run spans few positions, and wastes little at the edge of a causal mask.
struct Queries {
  int64_t batch, key_head;
  int64_t first, count;
};

/// The inputs of kAttention or kAttentionBackward.
class Attention {
 public:
  /// Whole register tiles, and few enough that a tile of scores stays in the first-level cache.
  static constexpr int64_t kTileKeys = 96;

  explicit Attention(const Task& task);

  /// Queries [first, first + count), cut at the last, of a pair of batch entry and key head.
  Queries queries(int64_t pair, int64_t first, int64_t count) const {
    return {pair / key_heads, pair % key_heads, first, std::min(count, queries_per_pair - first)};
  }
  int64_t position_of(const Queries& run, int64_t i) const { return (run.first + i) / group; }
  int64_t head_of(const Queries& run, int64_t i) const {
    return run.key_head * group + (run.first + i) % group;
  }

  /// The keys that `causal` and `window` leave to the query at a position.
  KeyRange visible(int64_t position) const;
  /// The keys that they leave to any query of a run.
  KeyRange visible(const Queries& run) const {
    return {visible(position_of(run, 0)).begin, visible(position_of(run, run.count - 1)).end};
  }

  /// The rows of a tensor shaped like k or v that a run uses, from `key` on.
  static Matrix key_rows(const Tensor& tensor, const Queries& run, int64_t key = 0) {
    return Matrix::of(tensor, run.batch * tensor.strides[0] + run.key_head * tensor.strides[1] +
                                  key * tensor.strides[2]);
  }
  /// Copies a run's rows of a tensor shaped (B, H, L, width) to padded rows of floats.
  void load_rows(const Tensor& tensor, const Queries& run, float* rows) const;
  /// The reverse, times `factor`.
  void store_rows(const float* rows, const Queries& run, const Tensor& tensor,
                  float factor = 1) const;
  /// Loads a run's queries, times the scale.
  void load_queries(const Queries& run, float* rows) const;

  /// A query's dense row of the mask from `key` on, or null if there is no mask.
  const std::byte* mask_row(const Queries& run, int64_t i, int64_t key) const;
  Dtype mask_dtype() const { return mask_.dtype; }
  /// A query's sink; -infinity if there are none.
  float sink(const Queries& run, int64_t i) const;
  /// The state of a panel of queries that has seen only its sinks.
  void start_softmax(const Queries& run, SoftmaxState& state) const;

  /// Fills a tile with the masked scores of a panel of queries against at most kTileKeys keys.
  /// Gives false, leaving it unset, if the mask hides them all.
  bool score(const Queries& run, float* query_columns, const float* key_rows, KeyRange keys,
             float* scores, Lookahead* lookahead = nullptr) const;

  const Tensor &q, &k, &v;
  const op::AttentionParams params;
  const int64_t key_heads, group, pairs, queries_per_pair, key_count;
  const int64_t key_width, value_width;
  /// The widths of padded rows.
  const int64_t key_stride, value_stride;
  /// The multiply-adds of the forward pass, were nothing hidden.
  const double work;

 private:
  Matrix query_rows(const Tensor& tensor, const Queries& run, int64_t i) const;

  Tensor mask_, sinks_;
};

/// Writes `count` padded rows of `width` floats as the columns of a tile.
void rows_to_tile(const float* rows, int64_t count, int64_t width, float* tile);
/// The reverse.
void tile_to_rows(const float* tile, int64_t count, int64_t width, float* rows);

}  // namespace brazen::cpu
