// Quantized products of matrices that indices pick, as mixtures of experts use them.

#include "brazen/creation.h"
#include "brazen/indexing.h"
#include "brazen/matmul.h"
#include "brazen/quantized.h"
#include "brazen/reduce.h"
#include "brazen/shape.h"
#include "brazen/sort.h"
#include "ops/quantized/products.h"

namespace brazen::quant {
namespace {

constexpr std::string_view kOp = "gather_qmm";
/// After x and the two index arrays.
constexpr int kFirstWeight = 3;

int64_t matrix_count(const Shape& shape) { return product(dims(shape, 0, -2)); }

/// All the leading axes as one.
array as_matrices(const array& a) {
  return reshape(a, join({matrix_count(a.shape())}, dims(a.shape(), -2)));
}

Specs gather_infer(const Inference& in) {
  const Shape values = unpacked_shape(in, kFirstWeight);
  const Shape& x = in.shape(0);
  require_narrow_float(in.name, "x", in.dtype(0));
  if (x.size() < 2) fail(in.name, "x needs two axes or more, but has shape ", x, ".");
  for (const int input : {1, 2}) require_integers(in.name, "The indices", in.dtype(input));
  const Shape matrix{x[x.size() - 2], output_width(in.name, x, values, Use::of(in.params))};
  return {join(broadcast_shapes(in.name, in.shape(1), in.shape(2)), matrix), in.dtype(0)};
}

/// The cotangent of the values that the weights stand for. With the products sorted by the weight
/// matrix that they used, each matrix's share is one product over a run of rows.
array values_cotangent(const array& x, const array& lhs, const array& rhs, const array& cotangent,
                       const Shape& values, Use use) {
  const array order = argsort(rhs);
  const auto rows_of = [](const array& a, const array& picks) {
    return flatten(astype(take(as_matrices(a), picks, 0), float32), 0, 1);
  };
  const array inputs = rows_of(x, take(lhs, order));
  const array outputs = rows_of(cotangent, order);
  const array lengths = scatter_add(zeros({matrix_count(values)}, uint32), {rhs},
                                    full({rhs.size(), 1}, array(x.shape(-2), uint32)), {0});
  const array ends = cumsum(lengths);
  return reshape(segmented_mm(matrix_transpose(use.transpose ? outputs : inputs),
                              use.transpose ? inputs : outputs, stack({ends - lengths, ends}, 1)),
                 values);
}

Derivatives gather_vjp(const Call& call, std::span<const array> cotangents,
                       const InputMask& wanted) {
  const Weights weights(call, kFirstWeight);
  const Use use = Use::of(call.params);
  refuse_packed_derivatives(kOp, weights, wanted, kFirstWeight);
  const array& x = call.inputs[0];
  const array& cotangent = cotangents[0];
  const Shape pairs = dims(cotangent.shape(), 0, -2);
  const array lhs = reshape(broadcast_to(call.inputs[1], pairs), {product(pairs)});
  const array rhs = reshape(broadcast_to(call.inputs[2], pairs), {product(pairs)});

  Derivatives results(call.inputs.size());
  if (wanted[0]) {
    const array shares =
        gathered_product(kOp, cotangent, arange(lhs.size(), int64), rhs, weights, use.reversed());
    // Many products may share one matrix of x, so their shares add up in float32.
    const array totals = scatter_add(zeros(as_matrices(x).shape()), {lhs},
                                     expand_dims(astype(shares, float32), 1), {0});
    results[0] = reshape(totals, x.shape());
  }
  if (weights.wants_cotangents(wanted)) {
    weights.set_cotangents(values_cotangent(x, lhs, rhs, cotangent, weights.shape(), use), results);
  }
  return results;
}

Derivatives gather_jvp(const Call& call, const Derivatives& tangents) {
  const auto apply = [&](const array& x, const Weights& weights) {
    return gathered_product(kOp, x, call.inputs[1], call.inputs[2], weights, Use::of(call.params));
  };
  return product_jvp(call, Weights(call, kFirstWeight), tangents, apply);
}

/// Each batch entry's indices, among the matrices of all entries when each has `count`. An index
/// that was out of range stays so.
array across_entries(const array& indices, int64_t entries, int64_t count) {
  const array wide = astype(indices, int64);
  const array starts =
      reshape(arange(entries, int64) * count, join({entries}, Shape(indices.ndim() - 1, 1)));
  return where(wide >= 0 && wide < count, wide + starts, array(entries * count));
}

Arrays gather_vmap(const Call& call, const Batch& batch) {
  const Weights unbatched(call, kFirstWeight);
  const int ndim = call.output().ndim() - 2;
  array lhs = batch.aligned(1, ndim);
  array rhs = batch.aligned(2, ndim);
  if (batch.batched[0]) lhs = across_entries(lhs, batch.size, matrix_count(call.inputs[0].shape()));
  Weights weights(unbatched.format(), std::span(batch.inputs).subspan(kFirstWeight));
  if (unbatched.is_batched(batch)) {
    rhs = across_entries(rhs, batch.size, matrix_count(unbatched.shape()));
    weights = unbatched.batched(batch);
  }
  return {gathered_product(kOp, batch.inputs[0], lhs, rhs, weights, Use::of(call.params))};
}

const RegisterRules kGather(op::kGatherQMM, {.infer = gather_infer,
                                             .arity = {4, 6},
                                             .vjp = gather_vjp,
                                             .jvp = gather_jvp,
                                             .vmap = gather_vmap});

}  // namespace

array matrix_indices(std::string_view op, const OptionalArray& indices, const array& a) {
  if (a.ndim() < 2) {
    fail(op, "Each operand needs two axes or more, but one has shape ", a.shape(), ".");
  }
  if (!indices) return reshape(arange(matrix_count(a.shape()), int64), dims(a.shape(), 0, -2));
  require_integers(op, "The indices", indices->dtype());
  return *indices;
}

array gathered_product(std::string_view op, const array& x, const array& lhs, const array& rhs,
                       const Weights& weights, Use use) {
  Inputs inputs = weights.after({x, lhs, rhs});
  Params params = use.params(weights.format());
  if (x.dtype() == float64) {
    check_as_float32(op, op::kGatherQMM, inputs, params);
    return gather_mm(x, dense_operand(weights, use, float64), lhs, rhs);
  }
  return apply_op(op, op::kGatherQMM, std::move(inputs), std::move(params));
}

array gathered_factors(std::string_view op, const array& global_scales, const Shape& matrices,
                       const array& rhs) {
  if (global_scales.shape() != dims(matrices, 0, -2)) {
    fail(op, "The global scale needs an entry for each matrix of the weight, so shape ",
         dims(matrices, 0, -2), ", but has shape ", global_scales.shape(), ".");
  }
  return expand_dims(take(global_factor(global_scales), rhs), {-2, -1});
}

}  // namespace brazen::quant

namespace brazen {

array gather_qmm(const array& x, const array& w, const OptionalArray& scales,
                 const OptionalArray& biases, const OptionalArray& lhs_indices,
                 const OptionalArray& rhs_indices, bool transpose, std::optional<int> group_size,
                 std::optional<int> bits, std::string_view mode, const OptionalArray& global_scale,
                 bool /*sorted_indices*/) {
  using namespace quant;
  const Weights weights(kOp, resolve_format(kOp, mode, group_size, bits), w, scales, biases);
  const array input = promoted_input(x, weights);
  const Use use{transpose, int8_activations()};
  if (global_scale) check_global_scale(kOp, weights.format(), global_scale->dtype());
  if (!lhs_indices && !rhs_indices) {
    if (global_scale) fail(kOp, "A global scale needs lhs_indices or rhs_indices.");
    return packed_product(kOp, input, weights, use);
  }
  const array lhs = matrix_indices(kOp, lhs_indices, x);
  const array rhs = matrix_indices(kOp, rhs_indices, w);
  if (!global_scale) return gathered_product(kOp, input, lhs, rhs, weights, use);

  // Before their global scale, weights reach 2688, and sums of them would overflow float16.
  const array wide = input.dtype() == float16 ? astype(input, float32) : input;
  const array factors = gathered_factors(kOp, *global_scale, w.shape(), rhs);
  return astype(gathered_product(kOp, wide, lhs, rhs, weights, use) * factors, input.dtype());
}

}  // namespace brazen
