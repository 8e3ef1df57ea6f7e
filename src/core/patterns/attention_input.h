#pragma once

// The rewrite for all that lies between the projections and attention: the heads' norms, RoPE and
// the writes to the cache.

#include "core/patterns/patterns.h"

namespace brazen {

namespace op {
/// Runs the independent branches of an AttentionInputPlan.
inline constinit Op kAttentionInput{"AttentionInput"};
}  // namespace op

struct AttentionInputPlan : Payload {
  /// A member, and the task's inputs that it reads beside the branch's rows.
  struct Stage {
    explicit operator bool() const { return vertex >= 0; }

    int32_t vertex = -1;
    SmallVector<int, 2> inputs;
  };
  struct View {
    const Op* op;
    int32_t vertex;
  };
  /// Rows of (batch, head, position, feature) that go through some of these stages, in this order.
  /// Each rounds its result. Views that come after the norm or the scale leave rows whole.
  struct Branch {
    int source;
    SmallVector<View, 4> views;
    Stage norm;
    int32_t factor = -1;  ///< The vertex of a host scalar that scales them.
    Stage rope;
    Stage write;  ///< A SliceUpdate, whose features are dense. No other stage reads its array.
    Stage slice;  ///< Of the written array.
    int output;   ///< Of the write, or else of RoPE. That of the slice is `slice_output`.
    int slice_output;
  };

  static constexpr size_t kMaxBranches = 8;

  std::vector<Branch> branches;
  /// That of every branch that computes. The item size of each other branch is a multiple of its.
  Dtype dtype;
};

bool match_attention_input(const Rewriter& graph, Group& group);

}  // namespace brazen
