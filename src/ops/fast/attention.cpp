#include <limits>

#include "brazen/creation.h"
#include "brazen/fast.h"
#include "brazen/matmul.h"
#include "brazen/reduce.h"
#include "brazen/shape.h"
#include "core/ops/fast.h"
#include "ops/fast/attention_rules.h"
#include "ops/fast/precision.h"
#include "ops/rules.h"

namespace brazen::fast {
namespace {

constexpr std::string_view kName = "scaled_dot_product_attention";
constexpr int kMaskInput = 3;

int sinks_input(const op::AttentionParams& params) { return params.has_mask != 0 ? 4 : 3; }

/// How many inputs kAttention has.
int input_count(const op::AttentionParams& params) {
  return sinks_input(params) + int{params.has_sinks != 0};
}

/// Checks kAttention's inputs, which may have others after them, and gives its output's shape.
Shape output_shape(const Inference& in, const op::AttentionParams& params) {
  require_narrow_float(in.name, "The inputs", in.dtype(0));
  require_dtype(in, 1, kMaskInput, in.dtype(0));
  const bool hides = params.has_mask != 0 && in.dtype(kMaskInput) == bool_;
  require_dtype(in, kMaskInput + int{hides}, in.count(), in.dtype(0));
  require_window(in, params.window);
  const Shape &q = in.shape(0), &k = in.shape(1), &v = in.shape(2);
  const auto require = [&](bool holds, std::string_view rule) {
    if (!holds) fail(in.name, rule, ", but the shapes are q ", q, ", k ", k, " and v ", v, ".");
  };
  require(q.size() == 4 && k.size() == 4 && v.size() == 4, "Each input needs 4 axes");
  require(q[0] == k[0] && q[0] == v[0], "The batch sizes must agree");
  require(k[1] == v[1] && k[2] == v[2], "Keys and values must agree in heads and positions");
  require(q[3] == k[3], "Queries and keys must be equally wide");
  require(k[1] > 0 && q[1] % k[1] == 0, "The key heads must divide the query heads");
  if (params.has_mask != 0) {
    const Shape scores{q[0], q[1], q[2], k[2]};
    if (!broadcasts_to(in.shape(kMaskInput), scores)) {
      fail(in.name, "Cannot broadcast a mask of shape ", in.shape(kMaskInput),
           " to the scores' shape ", scores, ".");
    }
  }
  if (params.has_sinks != 0) require_sinks(in, sinks_input(params), q[1]);
  return {q[0], q[1], q[2], v[3]};
}

Specs attention_infer(const Inference& in) {
  const auto params = in.params.as<op::AttentionParams>();
  require_count(in, input_count(params));
  return {output_shape(in, params), in.dtype(0)};
}

Specs attention_backward_infer(const Inference& in) {
  const auto params = in.params.as<op::AttentionParams>();
  const int own = input_count(params);
  const bool has_output = in.count() > own + 1;
  require_count(in, own + 1 + int{has_output});
  const Shape output = output_shape(in, params);
  for (int i = own; i < in.count(); ++i) require_spec(in, i, output, in.dtype(0));
  return {in.spec(0), in.spec(1), in.spec(2), {dims(output, 0, 3), float32}};
}

/// Attention from simple ops, with the whole matrix of probabilities.
class Composed {
 public:
  Composed(const op::AttentionParams& params, std::span<const array> inputs)
      : params_(params),
        q_(widened(inputs[0]) * params.scale),
        k_(widened(inputs[1])),
        v_(widened(inputs[2])),
        probabilities_(masked(per_head(q_, matrix_transpose(k_)), inputs)),
        sink_probabilities_(scalar_like(0, q_)) {
    if (k_.shape(2) == 0) return;
    const array& scores = probabilities_;
    const array sinks = params.has_sinks != 0
                            ? expand_dims(widened(inputs[sinks_input(params)]), {1, 2})
                            : hidden();
    // A query that sees nothing must not subtract infinity, or divide by zero.
    const array largest = stop_gradient(maximum(max(scores, -1, true), sinks));
    const array shift = where(largest == hidden(), scalar_like(0, q_), largest);
    const array weights = exp(scores - shift);
    const array sink_weights = exp(sinks - shift);
    const array total = sum(weights, -1, true) + sink_weights;
    const array divisor = where(total == 0, scalar_like(1, q_), total);
    probabilities_ = weights / divisor;
    sink_probabilities_ = sink_weights / divisor;
  }

  array output() const { return per_head(probabilities_, v_); }

  struct Cotangents {
    array q, k, v, sink_shares, scores;
  };
  Cotangents backward(const array& output_cotangent) const {
    const array cotangent = widened(output_cotangent);
    const array of_probabilities = per_head(cotangent, matrix_transpose(v_));
    const array means = sum(of_probabilities * probabilities_, -1, true);
    const array of_scores = probabilities_ * (of_probabilities - means);
    return {per_head(of_scores, k_) * params_.scale,
            matmul(matrix_transpose(by_key_head(of_scores)), by_key_head(q_)),
            matmul(matrix_transpose(by_key_head(probabilities_)), by_key_head(cotangent)),
            squeeze(-means * sink_probabilities_, -1), of_scores};
  }

 private:
  array hidden() const { return scalar_like(-std::numeric_limits<double>::infinity(), q_); }

  /// Stacks the rows of the query heads that share a key head.
  array by_key_head(const array& a) const {
    return reshape(a, {a.shape(0), k_.shape(1), a.shape(1) / k_.shape(1) * a.shape(2), a.shape(3)});
  }
  /// Multiplies each query head's matrix by its key head's.
  array per_head(const array& a, const array& b) const {
    return reshape(matmul(by_key_head(a), b), {a.shape(0), a.shape(1), a.shape(2), b.shape(3)});
  }

  array masked(array scores, std::span<const array> inputs) const {
    if (params_.has_mask != 0) {
      const array& mask = inputs[kMaskInput];
      scores = mask.dtype() == bool_ ? where(mask, scores, hidden()) : scores + mask;
    }
    const int64_t keys = scores.shape(3);
    const array behind =
        expand_dims(arange_int(keys - scores.shape(2), keys, 1, int64), 1) - arange(keys, int64);
    if (params_.causal != 0) scores = where(behind >= 0, scores, hidden());
    if (params_.window > 0) scores = where(abs(behind) < params_.window, scores, hidden());
    return scores;
  }

  op::AttentionParams params_;
  array q_, k_, v_;
  array probabilities_, sink_probabilities_;
};

Arrays attention_composite(const Call& call, const Arrays& inputs) {
  const Composed attention(call.params.as<op::AttentionParams>(), inputs);
  return {astype(attention.output(), inputs[0].dtype())};
}

Arrays attention_backward_composite(const Call& call, const Arrays& inputs) {
  const auto of = Composed(call.params.as<op::AttentionParams>(), inputs).backward(inputs.back());
  const Dtype dtype = inputs[0].dtype();
  return {astype(of.q, dtype), astype(of.k, dtype), astype(of.v, dtype), of.sink_shares};
}

Derivatives attention_vjp(const Call& call, std::span<const array> cotangents,
                          const InputMask& wanted) {
  const auto params = call.params.as<op::AttentionParams>();
  Inputs inputs(call.inputs.begin(), call.inputs.end());
  // The output saves a GPU a pass over the keys. The CPU's kernel has no use for it.
  if (current_stream().device.type == DeviceType::gpu) inputs.push_back(call.output());
  inputs.push_back(cotangents[0]);
  Derivatives result(call.inputs.size());
  Arrays parts;
  if (params.has_mask != 0 && wanted[kMaskInput] && inputs[kMaskInput].dtype() != bool_) {
    // A learned mask's cotangent is that of the scores, which then have to be stored anyway.
    const auto of = Composed(params, inputs).backward(cotangents[0]);
    parts = {of.q, of.k, of.v, of.sink_shares};
    result[kMaskInput] = of.scores;
  } else {
    parts = apply_tuple(kName, op::kAttentionBackward, std::move(inputs), Params::of(params));
  }
  for (int i = 0; i < 3; ++i) {
    if (wanted[i]) result[i] = parts[i];
  }
  if (params.has_sinks != 0 && wanted.back()) result.back() = sum(parts[3], {0, 2});
  return result;
}

const RegisterRules kAttention(op::kAttention, {.infer = attention_infer,
                                                .arity = {3, 5},
                                                .vjp = attention_vjp,
                                                .composite = attention_composite});
const RegisterRules kAttentionBackward(op::kAttentionBackward,
                                       {.infer = attention_backward_infer,
                                        .arity = {4, 7},
                                        .composite = attention_backward_composite});

}  // namespace

array scaled_dot_product_attention(const array& q, const array& k, const array& v, float scale,
                                   int window_size, const AttentionMask& mask,
                                   const OptionalArray& sinks, bool /*force_fused*/) {
  const Dtype dtype = promote_types(q.dtype(), promote_types(k.dtype(), v.dtype()));
  const array* mask_array = std::get_if<array>(&mask);
  const op::AttentionParams params{scale, std::holds_alternative<Causal>(mask), window_size,
                                   mask_array != nullptr, sinks.has_value()};
  Inputs inputs{astype(q, dtype), astype(k, dtype), astype(v, dtype)};
  if (mask_array != nullptr) {
    inputs.push_back(mask_array->dtype() == bool_ ? *mask_array
                                                  : as_scores(kName, "mask", *mask_array, dtype));
  }
  if (sinks) inputs.push_back(as_scores(kName, "sinks", *sinks, dtype));
  if (dtype == float64) {
    check_as_float32(kName, op::kAttention, inputs, Params::of(params));
    return Composed(params, inputs).output();
  }
  return apply_op(kName, op::kAttention, std::move(inputs), Params::of(params));
}

}  // namespace brazen::fast
