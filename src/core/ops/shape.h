#pragma once

// Ops that view or move elements without reading them as numbers.

#include "core/graph/op.h"

namespace brazen::op {

/// Its list describes the output's axes; only its `infer` rule reads it.
inline constinit Op kReshape{"Reshape"};

/// Its list gives the input axis for each output axis.
inline constinit Op kTranspose{"Transpose"};

inline constinit Op kBroadcast{"Broadcast"};

/// Its list has, for each axis, the first index and the step. The output gives the lengths.
inline constinit Op kSlice{"Slice"};

/// Inputs: an array, and an update with the slice's shape. Its list is as kSlice's.
inline constinit Op kSliceUpdate{"SliceUpdate"};

/// Its list is the strides, over the input in row-major order.
inline constinit Op kAsStrided{"AsStrided"};
struct AsStridedParams {
  int64_t offset;
};

/// The input's bytes as the output's dtype.
inline constinit Op kView{"View"};

inline constinit Op kContiguous{"Contiguous"};
struct ContiguousParams {
  int64_t allow_col_major;
};

inline constinit Op kStopGradient{"StopGradient"};

inline constinit Op kConcatenate{"Concatenate"};
struct ConcatenateParams {
  int64_t axis;
};

/// Element i is start + i * step: from the integer pair if `integral`, and otherwise the real one.
inline constinit Op kArange{"Arange"};
struct ArangeParams {
  int64_t integral;
  int64_t start, step;
  double real_start, real_step;
};

}  // namespace brazen::op
