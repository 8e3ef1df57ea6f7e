#pragma once

// Diagonals, grids, windows and other structured arrays.

#include <string_view>

#include "brazen/array.h"

namespace brazen {

/// The elements whose index on `axis2` is `offset` more than on `axis1`, along a new last axis.
array diagonal(const array& a, int64_t offset = 0, int axis1 = 0, int axis2 = 1);
/// Diagonal k of a matrix, or a square matrix with a vector on diagonal k.
array diag(const array& a, int64_t k = 0);
/// The sum of `diagonal`, which is first converted to `dtype`.
array trace(const array& a, int64_t offset = 0, int axis1 = 0, int axis2 = 1,
            std::optional<Dtype> dtype = std::nullopt);

/// The Kronecker product: a copy of `b` for each element of `a`, scaled by it.
array kron(const array& a, const array& b);

/// Lays each array, flattened, along an axis of its own, and broadcasts them unless `sparse`.
/// Indexing "xy" swaps the first two axes, and "ij" does not.
Arrays meshgrid(const Arrays& arrays, bool sparse = false, std::string_view indexing = "xy");

/// Symmetric float32 windows of `m` points.
array bartlett(int64_t m);
array blackman(int64_t m);
array hamming(int64_t m);
array hanning(int64_t m);

/// Multiplies the last axis by a Hadamard matrix and by `scale`, by default 1 / sqrt(n). The length
/// n must be a power of two, times 1, 12, 20 or 28.
array hadamard_transform(const array& a, std::optional<double> scale = std::nullopt);

}  // namespace brazen
