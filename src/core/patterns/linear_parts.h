#pragma once

// Finds the parts of an op::FusedLinear in a Dag. fused_linear.cpp puts them together.

#include <optional>
#include <vector>

#include "core/patterns/fused_linear.h"
#include "core/patterns/patterns.h"

namespace brazen::linear {

inline constexpr int32_t kNone = -1;

/// A quantized product that can be in a step.
struct Product {
  /// Products can share a step if all this is the same.
  struct Form {
    friend bool operator==(const Form&, const Form&) = default;

    int32_t x, lhs, rhs;  ///< There is no lhs if it only counts through x's matrices.
    int64_t format, int8_activations;
    bool takes_stages;  ///< Otherwise it has so many tokens that it can only share copies of x.
  };

  int32_t vertex;
  Form form;
  std::vector<int32_t> spare;  ///< What makes an lhs that the kernel can do without.
};

std::optional<Product> product_at(const Rewriter& graph, int32_t vertex);

/// Whether the graph shows that a gathered product's indices are all in range.
bool is_in_range(const Rewriter& graph, const Product& product);

/// Elementwise ops that have one shape. Those after a gathered product may lack its axis of one
/// row.
struct Chain {
  struct Input {
    int32_t vertex;
    bool has_shape;    ///< That of the member that reads it.
    bool is_squeezed;  ///< That member comes after the squeeze.
  };

  int32_t top;
  std::vector<int32_t> members;  ///< The latest is first. There are none if the top is an input.
  std::vector<Input> inputs;
  int32_t squeeze = kNone;
};

/// The chain that ends in `top`. Nothing else reads its other members until after `time`.
Chain chain_to(const Rewriter& graph, int32_t top, int32_t time);

/// Whether a vertex sums over the axis before its input's last, with a kernel's float dtypes.
bool is_sum_of_rows(const Rewriter& graph, int32_t vertex);

/// The norm that a vertex adds to a residual, if it does that and nothing else reads the norm.
int32_t post_norm_in(const Rewriter& graph, int32_t vertex);

/// How a stage gets one of its chain's inputs.
struct Source {
  Chain::Input input;
  op::FusedLinear::Operand::Kind kind;
  int32_t first, second = kNone;  ///< What the kernel reads.
  std::vector<int32_t> spare;     ///< What it then computes itself, readers first.
};

/// `product` is null after a sum.
Source source_of(const Rewriter& graph, const Chain::Input& input, const Product* product);

}  // namespace brazen::linear
