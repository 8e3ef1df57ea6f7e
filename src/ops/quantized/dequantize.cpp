// Decoding a whole weight, or some of its rows.

#include "brazen/creation.h"
#include "brazen/elementwise.h"
#include "brazen/indexing.h"
#include "brazen/quantized.h"
#include "brazen/shape.h"
#include "core/ops/quantized.h"
#include "ops/quantized/weights.h"

namespace brazen {
namespace {

using quant::Weights;

constexpr std::string_view kEmbeddingOp = "quantized_embedding";

Specs dequantize_infer(const Inference& in) {
  Specs results(quant::unpacked_shape(in, 0), in.requested.dtype);
  require_narrow_float(in.name, "The dtype", in.requested.dtype);
  return results;
}

Derivatives dequantize_vjp(const Call& call, std::span<const array> cotangents,
                           const InputMask& wanted) {
  const Weights weights(call, 0);
  Derivatives results(call.inputs.size());
  if (weights.wants_cotangents(wanted)) weights.set_cotangents(cotangents[0], results);
  return results;
}

Derivatives dequantize_jvp(const Call& call, const Derivatives& tangents) {
  const auto tangent = Weights(call, 0).tangent(tangents);
  if (!tangent) return Derivatives(1);
  return {tangent->decode(call.output().dtype())};
}

Arrays dequantize_vmap(const Call& call, const Batch& batch) {
  return {Weights(call, 0).batched(batch).decode(call.output().dtype())};
}

/// MLX applies the global scale to each group's scale, and only then multiplies the elements.
array decode_with_global_scale(const Weights& weights, const array& global_scale) {
  constexpr uint8_t kE4m3One = 0x38;
  const array& scales = weights.parts()[1];
  // In the caller's dtype, so that decoding refuses a wrong one.
  const Inputs unscaled{weights.packed(),
                        broadcast_to(array(kE4m3One, scales.dtype()), scales.shape())};
  const array elements = Weights(weights.format(), unscaled).decode(float32);
  const array factors = from_fp8(scales, float32) * quant::global_factor(global_scale);
  return reshape(in_groups(elements, weights.format()) * expand_dims(factors, -1), weights.shape());
}

Specs embedding_infer(const Inference& in) {
  const Shape matrix = quant::unpacked_shape(in, 1);
  if (matrix.size() != 2) {
    fail(in.name, "The weight must have two axes, but has shape ", in.shape(1), ".");
  }
  require_narrow_float(in.name, "The dtype", in.requested.dtype);
  require_integers(in.name, "The indices", in.dtype(0));
  return {join(in.shape(0), {matrix[1]}), in.requested.dtype};
}

array look_up(const array& ids, const Weights& weights, Dtype dtype) {
  Inputs inputs = weights.after({ids});
  Params params = Params::of(op::DequantizeParams{weights.format().id});
  if (dtype == float64 || weights.has_float64_scales()) {
    const Shape shape = check_as_float32(kEmbeddingOp, op::kQuantizedEmbedding, inputs, params);
    const array flat = flatten(atleast_1d(ids));
    const Weights rows = weights.map([&](const array& part) { return embedding(flat, part); });
    return reshape(rows.decode(dtype), join(ids.shape(), {shape.back()}));
  }
  return apply_op(kEmbeddingOp, op::kQuantizedEmbedding, std::move(inputs), std::move(params),
                  {{}, dtype});
}

/// Decodes only the rows that were looked up.
Derivatives embedding_vjp(const Call& call, std::span<const array> cotangents,
                          const InputMask& wanted) {
  const Weights weights(call, 1);
  Derivatives results(call.inputs.size());
  if (!weights.wants_cotangents(wanted)) return results;
  const array ids = reshape(call.inputs[0], {call.inputs[0].size()});
  const Weights rows = weights.map([&](const array& part) { return take(part, ids, 0); });
  rows.set_cotangents(reshape(astype(cotangents[0], float32), rows.shape()), results);
  for (const int input : {2, 3}) {
    results[input] =
        scatter_add(zeros(call.inputs[input].shape()), {ids}, expand_dims(*results[input], 1), {0});
  }
  return results;
}

Derivatives embedding_jvp(const Call& call, const Derivatives& tangents) {
  const auto tangent = Weights(call, 1).tangent(tangents);
  if (!tangent) return Derivatives(1);
  return {look_up(call.inputs[0], *tangent, call.output().dtype())};
}

Arrays embedding_vmap(const Call& call, const Batch& batch) {
  const Weights weights(call, 1);
  const Dtype dtype = call.output().dtype();
  if (batch.only(0)) {
    return {
        look_up(batch.inputs[0], {weights.format(), std::span(batch.inputs).subspan(1)}, dtype)};
  }
  const array checked = embedding(batch.full(0), arange(call.inputs[1].shape(0), int64));
  const array ids = reshape(checked, {batch.size, call.inputs[0].size(), 1});
  const Weights rows =
      weights.batched(batch).map([&](const array& part) { return take_along_axis(part, ids, 1); });
  return {reshape(rows.decode(dtype), join({batch.size}, call.output().shape()))};
}

const RegisterRules kDequantize(op::kDequantize, {.infer = dequantize_infer,
                                                  .arity = {1, 3},
                                                  .vjp = dequantize_vjp,
                                                  .jvp = dequantize_jvp,
                                                  .vmap = dequantize_vmap});
const RegisterRules kEmbedding(op::kQuantizedEmbedding, {.infer = embedding_infer,
                                                         .arity = {2, 4},
                                                         .vjp = embedding_vjp,
                                                         .jvp = embedding_jvp,
                                                         .vmap = embedding_vmap});

}  // namespace

array dequantize(const array& w, const OptionalArray& scales, const OptionalArray& biases,
                 std::optional<int> group_size, std::optional<int> bits, std::string_view mode,
                 const OptionalArray& global_scale, std::optional<Dtype> dtype) {
  constexpr std::string_view kOp = "dequantize";
  const Weights weights(kOp, quant::resolve_format(kOp, mode, group_size, bits), w, scales, biases);
  if (dtype) require_floating(kOp, "The dtype", *dtype);
  if (!global_scale) return weights.decode(dtype.value_or(weights.dtype()));
  const array scalar = scalar_global_scale(kOp, weights.format(), *global_scale);
  return astype(decode_with_global_scale(weights, scalar), dtype.value_or(float32));
}

array quantized_embedding(const array& indices, const array& w, const OptionalArray& scales,
                          const OptionalArray& biases, std::optional<int> group_size,
                          std::optional<int> bits, std::string_view mode,
                          std::optional<Dtype> dtype) {
  constexpr std::string_view kOp = kEmbeddingOp;
  const Weights weights(kOp, quant::resolve_format(kOp, mode, group_size, bits), w, scales, biases);
  if (dtype) require_floating(kOp, "The dtype", *dtype);
  return look_up(indices, weights, dtype.value_or(weights.dtype()));
}

}  // namespace brazen
