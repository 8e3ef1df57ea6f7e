#pragma once

// The order is ascending, with NaN last and -0 equal to 0. Complex numbers compare by their real
// and then their imaginary parts, and count as NaN if either is. Equal elements keep their order.

#include "core/graph/op.h"

namespace brazen::op {

/// The uint32 indices that put its input in order along an axis. If `kth` is not kWholeOrder, only
/// that position must be right, with the indices that belong before it in front, in any order.
inline constinit Op kArgSort{"ArgSort"};
struct ArgSortParams {
  int64_t axis;
  int64_t kth;
};
inline constexpr int64_t kWholeOrder = -1;

/// Inputs: sequences, sorted along the last axis, and values of that dtype whose shape begins with
/// the sequences' other axes. For each value, the uint32 count of its sequence's elements that come
/// before it, and, if `right`, of those that equal it too.
inline constinit Op kSearchSorted{"SearchSorted"};
struct SearchSortedParams {
  int64_t right;
};

/// `fast::filter_logits` of float32 logits. The settings are scalars, or have the shape of the
/// logits without their last axis. Counts are int64, and probabilities float32.
inline constinit Op kFilterLogits{"FilterLogits"};
enum FilterInput { kLogits, kTopK, kTopP, kMinP, kMinKeep, kFilterInputs };

}  // namespace brazen::op
