#pragma once

// The step that the "fused linear" and "experts" patterns make. It is up to four products of one x
// with the transposes of quantized weights, and some of what comes before and after them:
//
//   x -> norm -+-> product ---------> stage      branches, such as Q, K and V with their biases
//              +-> product ---------> stage
//
//   x -> norm -+-> product -+
//              +-> product -+-------> stage      a pair, such as gate and up with SwiGLU
//
//   x -----------> gathered product -> stage -> sum over experts -> stage
//
// Every value is rounded to its dtype, as if it had been stored. Only the order of sums may differ
// from that of the ops themselves, and a float32 multiplication may be fused with an addition.

#include <optional>
#include <vector>

#include "core/patterns/patterns.h"

namespace brazen::op {

inline constinit Op kFusedLinear{"FusedLinear"};

/// The plan. Numbers are those of the task's inputs and outputs. No product is empty.
struct FusedLinear : Payload {
  static constexpr int kNone = -1;
  /// Bounds on a whole step, so that a back end can size its kernels' arguments.
  static constexpr int kMaxProducts = 4, kMaxOperands = 12, kMaxOutputs = 7;

  /// An input that a stage reads, beside its products.
  struct Operand {
    enum class Kind : uint8_t {
      broadcast,  ///< To the products' shape, or after the sum to that of the sum.
      squeezed,   ///< To the shape of gathered products without their axis of one row.
      by_expert,  ///< It is (experts, columns), and `rhs` picks a row for each product.
      low_rank,   ///< The product of `input` and the matrix `second`, rounded to `dtype`.
    };
    Kind kind;
    int input, second;
    Dtype dtype;
  };
  /// An output, and the value of its stage that it is.
  struct Store {
    int output, value;
  };
  /// Elementwise ops. Values are numbered: the products or the sum, the operands, and the code.
  struct Stage {
    std::vector<Operand> operands;
    Program program;  ///< It may have no code. `stores` says what its outputs are.
    std::vector<Store> stores;
  };

  /// An op::kNorm.
  struct Norm {
    int32_t vertex;
    std::vector<int> rows;  ///< Its weight and its bias, as far as it has them.
    int output;             ///< Or kNone.
  };

  int x = kNone;
  int32_t product = kNone;  ///< The vertex of one, whose parameters all have.
  /// The products read norm(x), if there is one. With a post-norm too, as between Gemma's blocks,
  /// they read norm(residual + post_norm(x)), and the post-norm's output is that sum.
  std::optional<Norm> norm, post_norm;
  int residual = kNone;  ///< Of x's shape and dtype.

  /// For each product, its weights' arrays. They have two axes unless they are gathered.
  std::vector<std::vector<int>> weights;
  /// One for each product, or one for a pair of products of one shape.
  std::vector<Stage> stages;

  /// With `rhs` the products are op::kGatherQMM's, of one row each. Without `lhs` that counts
  /// through x's matrices.
  int lhs = kNone, rhs = kNone;
  bool is_in_range = false;  ///< The graph shows that no index can be out of range.

  /// If there is one, the last value of the only stage is summed over the axis before its last.
  std::optional<Stage> after_sum;
  Dtype sum_dtype = float32;

  bool is_paired() const { return stages.size() < weights.size(); }
};

}  // namespace brazen::op

namespace brazen {

bool match_fused_linear(const Rewriter& graph, Group& group);

}  // namespace brazen
