#pragma once

// Keys and values that many sequences keep in the pages of one pool.

#include <optional>

#include "core/graph/op.h"
#include "core/ops/attention.h"

namespace brazen::op {

/// Inputs: a pool (pages, heads, page size, width), rows (tokens, heads, width) of its dtype, which
/// is any, and int32 slots (tokens). Gives the pool, with each token's rows at place
/// `slot % page size` of page `slot / page size`. A negative slot is skipped, and one past the pool
/// is a std::out_of_range. If a slot comes twice, each element is that of either token.
///
/// Kernels get their output from `donate_pool`, and so never copy.
inline constinit Op kWritePages{"WritePages"};

inline constexpr int64_t kSmallestPage = 16, kLargestPage = 256;

/// Inputs: q (tokens, H, D), sequences (n, 4) and pages (m), both int32; the parts of the keys;
/// those of the values, unless `value_width` is set; and the sinks (H) if it has them. Gives
/// (tokens, H, Dv), with zeros for the tokens of no sequence.
///
/// Each part is (pages, Hkv, page size, ...). There is one, of q's dtype, or else three: 8-bit
/// affine codes in uint32, and scales and biases of q's dtype. Keys and values have as many parts,
/// and the same group size. The page size is a power of two from kSmallestPage to kLargestPage.
///
/// A row of `sequences` is a PagedSequence, whose tokens attend as in a causal kAttention. Only the
/// keys that some token sees are read, and only their entries of `pages`. A row or such an entry
/// that points outside the arrays is a std::out_of_range.
inline constinit Op kPagedAttention{"PagedAttention"};
struct PagedAttentionParams {
  double scale;
  double softcap;  ///< If it is positive, a score is `softcap * tanh(scale * q k / softcap)`.
  int64_t window;
  int64_t format;  ///< Format::id of the codes, or kPlain.
  int64_t has_sinks;
  /// If it is positive, the values are that many of the keys' first features: whole groups.
  int64_t value_width;

  bool is_packed() const { return format != kPlain; }
  int parts() const { return is_packed() ? 3 : 1; }
  int values_input() const { return value_width > 0 ? kKeys : kKeys + parts(); }
  int sinks_input() const { return values_input() + parts(); }

  static constexpr int64_t kPlain = -1;
  static constexpr int kQueries = 0, kSequences = 1, kPages = 2, kKeys = 3;
};

/// Tokens [first, first + count) are the last of `length`. Key j is at place `j % page size` of
/// page `pages[first_page + j / page size]`. Rows are in order of `first`, and share no token. One
/// whose count is 0 is unused, whatever else it holds.
struct PagedSequence {
  int32_t first, count, length, first_page;
};

}  // namespace brazen::op

namespace brazen {

/// Gives a task of kWritePages its pool as its output, or throws. One that comes from another
/// device has to be copied, which happens once.
const Tensor& donate_pool(Task& task, int input = 0, int output = 0);

/// A task of kPagedAttention. Every tensor may have any strides.
struct PagedProblem {
  static PagedProblem of(const Task& task);

  int64_t page_count() const { return k.rows.dim(0); }
  int64_t page_size() const { return k.rows.dim(2); }

  Tensor q, sequences, pages;
  /// Their first axis is the page. Values that are part of the keys are a view of those.
  KeyValues k, v;
  /// As in AttentionProblem: with a cap, a score is `cap * tanh(scale * q k)`.
  float scale = 1;
  std::optional<float> cap = {};
  int64_t window = -1;
  /// They may be a host scalar.
  std::optional<Tensor> sinks = {};
};

}  // namespace brazen
