#pragma once

// The table that picks the kernel for a quantized product.

#include <span>
#include <string_view>

#include "cpu/quant/quantized_kernels.h"

namespace brazen::cpu {

/// Rows of activations that all meet one matrix, and what becomes of their sums.
struct PackedProduct {
  PackedMatrix w;
  FloatRows x;
  Epilogue epilogue;
};

struct MatmulProblem {
  const PackedMatrix& w;
  int64_t tokens;
  bool transpose;  ///< Whether the product is x @ w^T, or x @ w.
  bool int8;       ///< Whether the activations may be rounded.
};

struct MatmulChoice;

struct MatmulRow {
  std::string_view name;
  /// Whether it computes this kind of product. `kernel` must support the matrix too.
  bool (*supports)(const MatmulProblem& problem);
  int64_t (*cost)(const MatmulProblem& problem);
  /// Runs, on the pool, all of an op's products whose rows have this function.
  void (*launch)(std::span<const MatmulChoice> choices);
  /// Gives the kernel of a level, if it has one. Null if `launch` needs none.
  const MatmulKernel* (*kernel)(Isa isa);
};

struct MatmulChoice {
  const MatmulRow* row;
  const MatmulKernel* kernel;
  bool transpose, one_stream;
  const PackedProduct* product;
};

std::span<const MatmulRow> matmul_table();

/// The cheapest row that supports a problem. It leaves `product` null.
MatmulChoice choose_matmul(const MatmulProblem& problem);

/// Computes each product. The matrices must not be empty, and may differ only in their values and,
/// if transposed, in their number of rows.
void multiply_packed(std::span<const PackedProduct> products, bool transpose, bool int8);

}  // namespace brazen::cpu
