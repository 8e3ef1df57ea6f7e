#pragma once

// The rewrites that end in an attention kernel.

#include "core/ops/attention.h"
#include "core/patterns/patterns.h"

namespace brazen {

namespace op {
/// Its plan is an AttentionMatch.
inline constinit Op kFusedAttention{"FusedAttention"};
}  // namespace op

/// Which of a fused step's inputs is what.
struct AttentionMatch : Payload {
  struct View {
    const Op* op;
    int32_t vertex;
  };
  /// An input, and the reshapes and transposes that it goes through, from the last to the first.
  struct Operand {
    int32_t vertex = -1;
    int input = -1;
    SmallVector<View, 2> views = {};

    const Shape& shape(const Bindings& bound) const {
      return bound.shape(views.empty() ? vertex : views[0].vertex);
    }
    explicit operator bool() const { return vertex >= 0; }
  };
  /// A host scalar that a value is multiplied or divided by.
  struct Factor {
    Operand scalar;
    bool divides;
  };
  using Factors = SmallVector<Factor, 2>;
  /// The right-hand side of a product.
  struct Rows {
    int32_t product = -1;
    bool is_packed = false;
    Operand parts[3];
  };

  /// These are for guards, and hold for any match whose products have two axes or more.
  struct Sizes {
    int64_t key_width, value_width;
    int64_t rows;  ///< The queries that share a key head.
  };
  Sizes sizes(const Bindings& bound) const;
  static double value_of(const Factors& factors, const Bindings& bound);

  int32_t root = -1;
  /// Whether the root is kAttention, which has these inputs. Otherwise it is the product by values.
  bool extends_op = false;
  Operand op_q, op_k, op_v, op_sinks;

  /// The scores are `cap * tanh(scale * q k)`, or with no tanh `scale * q k`. If the root is
  /// kAttention they are its mask, if any.
  Operand q;
  Rows k, v;
  Factors scale, cap;
  bool has_tanh = false;
  /// The scores meet it in a sum, or in a `where` if there is a fill.
  Operand mask, fill;
};

AttentionProblem fused_attention_problem(const Task& task);

/// Attention that a program writes out, on plain or quantized keys and values:
///
///   softmax(mask(cap * tanh(scale * q @ k^T))) @ v
///
/// The scale, the cap and the mask may each be missing, and the softmax may be in float32.
bool match_written_attention(const Rewriter& graph, Group& group);
/// kAttention whose mask is a second product of queries and keys, as in latent attention's prompts.
bool match_attention_of_two_products(const Rewriter& graph, Group& group);
/// kAttention in float32 whose keys and values are converted from a half type.
bool match_attention_of_widened_cache(const Rewriter& graph, Group& group);

}  // namespace brazen
