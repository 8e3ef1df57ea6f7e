#pragma once

// Calls into cuBLASLt, with the descriptors and the algorithm of each kind of product remembered.

#include <cstddef>
#include <cstdint>

#include "brazen/dtype.h"

namespace brazen::cuda {

/// Evenly spaced matrices. Strides are in elements, and not negative.
struct BlasMatrices {
  std::byte* data = nullptr;
  int64_t leading = 0;  ///< From one row to the next, or one column if they are `transposed`.
  int64_t batch_stride = 0;
  bool transposed = false;
};

/// out = alpha * a b + beta * addend, `count` times over, where a is m by k and b is k by n.
struct BlasProduct {
  int64_t count, m, n, k;
  /// Of a and b. uint8 stands for E4M3, which needs b alone transposed, and n and k in 16s.
  Dtype factors;
  /// Of out and the addend: the same, or float32 for a half type, or a float type for E4M3.
  Dtype results;
  BlasMatrices a, b, out;
  /// Left out if it has no data. With no strides it is one row for all, and beta must be 1.
  BlasMatrices addend;
  double alpha, beta;
};

/// Returns false, having done nothing, if the library has no kernel for the product.
[[nodiscard]] bool run_in_library(const BlasProduct& product);

}  // namespace brazen::cuda
