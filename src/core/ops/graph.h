#pragma once

// The ops that the graph and its scheduler know by name.

#include "core/graph/op.h"

namespace brazen::op {

/// Stands for an argument while `compile` or `vmap` traces. It has no value.
inline constinit Op kPlaceholder{"Placeholder"};

/// Output `index` of the tuple node that is its input.
inline constinit Op kProjection{"Projection"};
struct ProjectionParams {
  int64_t index;
};

/// Its first input, unchanged. Any others are evaluated first.
inline constinit Op kIdentity{"Identity"};

/// A scalar function of up to three inputs, which broadcast against each other. The scheduler fuses
/// chains of these, so the kernel runs `Task::program()`.
inline constinit Op kElementwise{"Elementwise"};
struct ElementwiseParams {
  int64_t function;  ///< A row of the scalar function table.
};

}  // namespace brazen::op
