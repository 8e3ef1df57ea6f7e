#pragma once

// The rewrite for all that lies between the projections and attention: the heads' norms, RoPE and
// the writes to the cache, which may be pools of pages.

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
  /// The task's input and output for a pool.
  struct Pool {
    int input, output;
  };
  struct View {
    const Op* op;
    int32_t vertex;
  };
  /// Rows of (batch, head, position, feature) that go through some of these stages, in this order.
  /// Each rounds its result. Views that come after the norm or the scale leave rows whole. Rows
  /// that go to pages without RoPE are (token, head, feature). With it, the batch or the position
  /// is the token, and the other has length 1.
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
    bool is_by_token;  ///< The output is RoPE's as (token, head, feature).
    /// In place of all those, for WritePages: one pool, or those of the codes, scales and biases of
    /// rows that are quantized to 8 bits. Such rows have `is_in_packs`.
    SmallVector<Pool, 3> pools;
    int slots;
  };

  static constexpr size_t kMaxBranches = 8;
  /// Up to here, launches cost more than wide loads save.
  static constexpr int64_t kFewElements = int64_t{1} << 18;

  /// Whether a warp can take a row so wide, with eight features for each lane, if RoPE turns so
  /// many of them.
  static constexpr bool is_in_packs(int64_t width, int64_t turned) {
    return width % 8 == 0 && width <= 256 && turned % 16 == 0;
  }

  std::vector<Branch> branches;
  /// That of every branch that computes. The item size of each other branch is a multiple of its.
  Dtype dtype;
};

bool match_attention_input(const Rewriter& graph, Group& group);

}  // namespace brazen
