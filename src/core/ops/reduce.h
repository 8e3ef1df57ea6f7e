#pragma once

// Ops that combine elements along axes. Half types accumulate in float32, and narrow integers in
// 32 bits. Combining follows the scalar functions add, multiply, maximum, minimum and logaddexp, in
// an order that may depend on shapes and strides but on nothing else.

#include "core/graph/op.h"

namespace brazen::op {

/// The numbers are stored in exported functions, so they never change.
enum class Combine : int64_t { sum, prod, max, min, logsumexp, mean };

/// Combines the elements along the axes in its list, which is sorted, and converts the result to
/// the output's dtype. An empty axis gives the identity. `logsumexp` is not allowed, and `mean`
/// needs an inexact input.
inline constinit Op kReduce{"Reduce"};
/// The uint32 index, along the one axis in its list, of the first NaN, or else of the first `max`
/// or `min`.
inline constinit Op kArgReduce{"ArgReduce"};
struct ReduceParams {
  Combine combine;
  int64_t keepdims;
};

/// Running results along an axis, with the input's shape and dtype. `mean` is not allowed.
inline constinit Op kScan{"Scan"};
struct ScanParams {
  Combine combine;
  int64_t axis;
  int64_t reverse;    ///< Runs from the end of the axis.
  int64_t inclusive;  ///< Otherwise each result leaves its own element out.
};

/// Along the last axis of a float32 or half array. A row whose maximum is not finite gives NaN.
inline constinit Op kSoftmax{"Softmax"};

/// Along the last axis of a float32 or half array.
inline constinit Op kLogSumExp{"LogSumExp"};
struct LogSumExpParams {
  int64_t keepdims;
};

}  // namespace brazen::op
