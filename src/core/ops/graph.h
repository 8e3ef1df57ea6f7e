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

/// Runs the Subgraph in its payload. Its inputs are the arguments and then the constants. It has no
/// kernel and no rules: a schedule takes in its steps, and it is never made under a transform.
inline constinit Op kCall{"Call"};
/// What a call becomes once it has run, wholly or in part. Its inputs are its results.
inline constinit Op kResults{"Results"};
/// A result of the call that is its input. Its parameters are a ProjectionParams.
inline constinit Op kResult{"Result"};

/// Its input, on the step's device. Only schedules have these.
inline constinit Op kTransfer{"Transfer"};

/// A scalar function of up to three inputs, which broadcast against each other. The scheduler fuses
/// chains of these, so the kernel runs `Task::program()`.
inline constinit Op kElementwise{"Elementwise"};
struct ElementwiseParams {
  int64_t function;  ///< A row of the scalar function table.
};

}  // namespace brazen::op
