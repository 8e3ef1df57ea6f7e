#include "brazen/matmul.h"

#include <cstdlib>

#include "brazen/quantized.h"
#include "brazen/shape.h"
#include "ops/quantized/products.h"

namespace brazen::quant {
namespace {

constexpr std::string_view kOp = "quantized_matmul";

Specs matmul_infer(const Inference& in) {
  const Shape values = unpacked_shape(in, 1);
  require_narrow_float(in.name, "x", in.dtype(0));
  const int64_t width = output_width(in.name, in.shape(0), values, Use::of(in.params));
  Specs results = like_first_input(in);
  Shape& shape = results[0].shape;
  shape.back() = width;
  if (values.size() > 2) {
    if (shape.size() == 1) fail(in.name, "A vector cannot multiply a batch of shape ", values, ".");
    shape =
        join(broadcast_shapes(in.name, dims(shape, 0, -2), dims(values, 0, -2)), dims(shape, -2));
  }
  return results;
}

/// The cotangent of the values that the weights stand for.
array values_cotangent(array x, array cotangent, const Shape& values, Use use) {
  if (values.size() == 2) {
    // One long product, rather than a matrix for each batch entry.
    x = flatten(atleast_2d(x), 0, -2);
    cotangent = flatten(atleast_2d(cotangent), 0, -2);
  }
  const array left = astype(use.transpose ? cotangent : x, float32);
  const array right = astype(use.transpose ? x : cotangent, float32);
  return sum_to_shape(matmul(matrix_transpose(left), right), values);
}

Derivatives matmul_vjp(const Call& call, std::span<const array> cotangents,
                       const InputMask& wanted) {
  const Weights weights(call, 1);
  const Use use = Use::of(call.params);
  refuse_packed_derivatives(kOp, weights, wanted, 1);
  Derivatives results(call.inputs.size());
  if (wanted[0]) results[0] = packed_product(kOp, cotangents[0], weights, use.reversed());
  if (weights.wants_cotangents(wanted)) {
    weights.set_cotangents(values_cotangent(call.inputs[0], cotangents[0], weights.shape(), use),
                           results);
  }
  return results;
}

Derivatives matmul_jvp(const Call& call, const Derivatives& tangents) {
  return product_jvp(call, Weights(call, 1), tangents, [&](const array& x, const Weights& weights) {
    return packed_product(kOp, x, weights, Use::of(call.params));
  });
}

Arrays matmul_vmap(const Call& call, const Batch& batch) {
  const Weights unbatched(call, 1);
  const int ndim = std::max(call.inputs[0].ndim(), unbatched.packed().ndim());
  Weights weights(unbatched.format(), std::span(batch.inputs).subspan(1));
  if (unbatched.is_batched(batch)) {
    const Shape front = join({batch.size}, Shape(ndim - unbatched.packed().ndim(), 1));
    weights = unbatched.batched(batch).map(
        [&](const array& part) { return reshape(part, join(front, dims(part.shape(), 1))); });
  }
  const array product = packed_product(kOp, batch.aligned(0, ndim), weights, Use::of(call.params));
  return {reshape(product, join({batch.size}, call.output().shape()))};
}

const RegisterRules kMatmul(op::kQuantizedMatmul, {.infer = matmul_infer,
                                                   .arity = {2, 4},
                                                   .vjp = matmul_vjp,
                                                   .jvp = matmul_jvp,
                                                   .vmap = matmul_vmap});

std::atomic<bool>& int8_switch() {
  static std::atomic<bool> enabled = [] {
    const char* setting = std::getenv("BRAZEN_INT8_ACTIVATIONS");
    const std::string_view text = setting == nullptr ? "" : setting;
    if (!text.empty() && text != "0" && text != "1") {
      fail("int8_activations", "BRAZEN_INT8_ACTIVATIONS must be 0 or 1, not '", text, "'.");
    }
    return text != "0";
  }();
  return enabled;
}

}  // namespace

array promoted_input(const array& x, const Weights& weights) {
  return weights.format().has_biases() ? astype(x, promote_types(x.dtype(), weights.dtype())) : x;
}

int64_t output_width(std::string_view op, const Shape& x, const Shape& values, Use use) {
  const int64_t rows = values[values.size() - 2];
  const int64_t columns = values.back();
  if (x.empty() || x.back() != (use.transpose ? columns : rows)) {
    fail(op, "Cannot multiply x of shape ", x, " by ", use.transpose ? "the transpose of " : "",
         "a weight that unpacks to shape ", values, ".");
  }
  return use.transpose ? rows : columns;
}

array dense_operand(const Weights& weights, Use use, Dtype dtype) {
  // Decoding rounds to the dtype of affine scales, and products do not.
  const array values = weights
                           .map([&](const array& part) {
                             return is_floating(part.dtype()) ? astype(part, dtype) : part;
                           })
                           .decode(dtype);
  return use.transpose ? matrix_transpose(values) : values;
}

void refuse_packed_derivatives(std::string_view op, const Weights& weights, const InputMask& wanted,
                               int first) {
  if (wanted[first]) {
    fail<std::runtime_error>(op,
                             "A packed weight has no gradient. Freeze it, or stop_gradient it.");
  }
  const Format& format = weights.format();
  if (format.has_scales() && !format.has_biases() && wanted[first + 1]) {
    fail(op, "The scales of mode '", format.mode, "' have no gradient.");
  }
}

array packed_product(std::string_view op, const array& x, const Weights& weights, Use use) {
  if (x.ndim() == 1 && weights.packed().ndim() > 2) {
    return squeeze(packed_product(op, expand_dims(x, 0), weights, use), -2);
  }
  Inputs inputs = weights.after({x});
  Params params = use.params(weights.format());
  if (x.dtype() == float64) {
    check_as_float32(op, op::kQuantizedMatmul, inputs, params);
    return matmul(x, dense_operand(weights, use, float64));
  }
  return apply_op(op, op::kQuantizedMatmul, std::move(inputs), std::move(params));
}

}  // namespace brazen::quant

namespace brazen {

bool int8_activations() { return quant::int8_switch().load(); }

bool set_int8_activations(bool enabled) { return quant::int8_switch().exchange(enabled); }

array quantized_matmul(const array& x, const array& w, const OptionalArray& scales,
                       const OptionalArray& biases, bool transpose, std::optional<int> group_size,
                       std::optional<int> bits, std::string_view mode) {
  using namespace quant;
  const Weights weights(kOp, resolve_format(kOp, mode, group_size, bits), w, scales, biases);
  return packed_product(kOp, promoted_input(x, weights), weights, {transpose, int8_activations()});
}

}  // namespace brazen
