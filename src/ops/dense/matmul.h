#pragma once

// What the builders and rules of the dense products share.

#include <string_view>

#include "ops/rules.h"

namespace brazen {

/// The operands of a product, promoted, with a vector made a row on the left and a column on the
/// right.
struct Factors {
  /// Fails unless both have an axis. An op that `reads_halves` takes a half type as it is for a
  /// float32 product.
  Factors(std::string_view op, const array& left, const array& right, Dtype dtype,
          bool reads_halves = false);

  /// Takes the axes that stood for vectors out of the product.
  array restore(const array& result) const;

  array a, b;
  bool left_is_vector, right_is_vector;
};

/// The shape of the product of two batches of matrices.
Shape product_shape(std::string_view op, const Shape& a, const Shape& b);

/// Fails unless `dtype` is of `category`, and inputs [0, count) have it.
void require_factors(const Inference& in, int count, Dtype dtype, DtypeCategory category);

/// The jvp of an op that is linear in each input that has a tangent, with the others held fixed.
Derivatives multilinear_jvp(const Call& call, const Derivatives& tangents);

/// The vmap of an op whose inputs are all batches of matrices that broadcast.
Arrays batched_product_vmap(const Call& call, const Batch& batch);

}  // namespace brazen
