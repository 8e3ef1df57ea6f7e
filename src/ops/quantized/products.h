#pragma once

// What the builders and rules of the quantized products share.

#include "brazen/elementwise.h"
#include "core/ops/quantized.h"
#include "ops/quantized/weights.h"

namespace brazen::quant {

/// How a product uses its weights.
struct Use {
  bool transpose = true;
  bool int8_activations = false;

  static Use of(const Params& params) {
    const auto head = params.as<op::QuantizedMatmulParams>();
    return {head.transpose != 0, head.int8_activations != 0};
  }
  Params params(const Format& format) const {
    return Params::of(op::QuantizedMatmulParams{format.id, transpose, int8_activations});
  }
  /// The product that takes the output's cotangent to that of x.
  Use reversed() const { return {!transpose, int8_activations}; }
};

/// `x` in the dtype of its product with the weights.
array promoted_input(const array& x, const Weights& weights);

/// The length of the product's last axis, or an error if `x` does not fit values of that shape.
int64_t output_width(std::string_view op, const Shape& x, const Shape& values, Use use);

/// The weights as the right operand of a dense product.
array dense_operand(const Weights& weights, Use use, Dtype dtype);

/// Fails if a derivative is wanted for something that has none. The weights start at `first`.
void refuse_packed_derivatives(std::string_view op, const Weights& weights, const InputMask& wanted,
                               int first);

/// A product's tangent. `apply(x, weights)` builds the product, and x is input 0.
template <class Apply>
Derivatives product_jvp(const Call& call, const Weights& weights, const Derivatives& tangents,
                        const Apply& apply) {
  OptionalArray total;
  if (tangents[0]) total = apply(astype(*tangents[0], call.output().dtype()), weights);
  if (const auto tangent = weights.tangent(tangents)) {
    const array term = apply(call.inputs[0], *tangent);
    total = total ? add(*total, term) : term;
  }
  return {total};
}

/// As `quantized_matmul`, for a promoted `x`.
array packed_product(std::string_view op, const array& x, const Weights& weights, Use use);

/// The caller's indices, checked, or else an index for each matrix of `a`.
array matrix_indices(std::string_view op, const OptionalArray& indices, const array& a);

/// As `gather_qmm`, for a promoted `x` and indices from `matrix_indices`.
array gathered_product(std::string_view op, const array& x, const array& lhs, const array& rhs,
                       const Weights& weights, Use use);

/// For each product, the factor of the weight matrix that `rhs` picks, with two unit axes at the
/// end. `global_scales` must have one entry for each matrix of an array of shape `matrices`.
array gathered_factors(std::string_view op, const array& global_scales, const Shape& matrices,
                       const array& rhs);

}  // namespace brazen::quant
