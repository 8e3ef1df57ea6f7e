#pragma once

#include <span>

#include "cpu/quant/quantized_kernels.h"

namespace brazen::cpu {

/// Rows of activations that all meet one matrix, and the rows that their results go to.
struct PackedProduct {
  PackedMatrix w;
  FloatRows x, out;
};

/// Computes out = x @ w^T, or x @ w, for each product, on the pool. The matrices must be alike in
/// format and shape, and not empty. `int8` allows the activations to be rounded.
void multiply_packed(std::span<const PackedProduct> products, bool transpose, bool int8);

}  // namespace brazen::cpu
