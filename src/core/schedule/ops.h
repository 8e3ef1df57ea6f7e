#pragma once

// The ops that only the scheduler makes. They have no rules, and no file can name them.

#include "core/ops/graph.h"

namespace brazen::op {

/// Runs the Subgraph in its payload. Its inputs are the arguments and then the constants. It has no
/// kernel and no rules: a schedule takes in its steps, and it is never made under a transform.
inline constinit Op kCall{"Call"};
/// What a call becomes once it has run, wholly or in part. Its inputs are its results.
inline constinit Op kResults{"Results"};
/// A result of the call that is its input. Its parameters are a ProjectionParams.
inline constinit Op kResult{"Result"};

/// Its input, on the step's device. Only schedules have these.
inline constinit Op kTransfer{"Transfer"};

}  // namespace brazen::op
