#pragma once

// Products of dense matrices. Half types accumulate in float32.

#include "brazen/array.h"

namespace brazen {

/// The product of the last two axes; the others broadcast. A vector counts as a row on the left and
/// as a column on the right. The inputs must promote to an inexact dtype.
array matmul(const array& a, const array& b);

/// alpha * matmul(a, b) + beta * c, where c broadcasts to the product's shape.
array addmm(const array& c, const array& a, const array& b, float alpha = 1, float beta = 1);

/// Sums products over the last axis of both. A scalar just multiplies.
array inner(const array& a, const array& b);
/// The product of every element of `a` with every element of `b`, as a matrix.
array outer(const array& a, const array& b);

/// Sums products over the last `axes` axes of `a` and the first `axes` of `b`.
array tensordot(const array& a, const array& b, int axes = 2);
/// Sums products over axis `axes_a[i]` of `a` and `axes_b[i]` of `b`, for every i.
array tensordot(const array& a, const array& b, const Axes& axes_a, const Axes& axes_b);

/// Multiplies matrix `lhs_indices[i]` of `a` by matrix `rhs_indices[i]` of `b`, counting matrices
/// in row-major order. The indices broadcast against each other; by default each matrix is used in
/// its place. `sorted_indices` is a hint, which the result never depends on.
array gather_mm(const array& a, const array& b, const OptionalArray& lhs_indices = std::nullopt,
                const OptionalArray& rhs_indices = std::nullopt, bool sorted_indices = false);

/// For each pair (begin, end) on the last axis of `segments`, `a[:, begin:end] @ b[begin:end]`.
array segmented_mm(const array& a, const array& b, const array& segments);

/// A matmul in which each square block of `a`, `b` and the result is scaled by one element of a
/// mask. Blocks whose element is zero or false are skipped. `block_size` is 32 or 64.
array block_masked_mm(const array& a, const array& b, int block_size = 64,
                      const OptionalArray& mask_out = std::nullopt,
                      const OptionalArray& mask_lhs = std::nullopt,
                      const OptionalArray& mask_rhs = std::nullopt);

}  // namespace brazen
