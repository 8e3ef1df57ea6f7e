#include <cmath>

#include "brazen/fast.h"
#include "brazen/reduce.h"
#include "core/ops/fast.h"
#include "ops/elementwise.h"
#include "ops/fast/precision.h"
#include "ops/rules.h"

namespace brazen::fast {
namespace {

std::string_view name_for(const op::NormParams& params) {
  return params.centered != 0 ? "layer_norm" : "rms_norm";
}

/// Checks x and the `count - 1` vectors that follow it.
void require_rows(const Inference& in, int count) {
  require_float_rows(in);
  require_dtype(in, 1, count, in.dtype(0));
  const int64_t width = in.shape(0).back();
  for (int i = 1; i < count; ++i) {
    const Shape& row = in.shape(i);
    if (row.size() == 1 && row[0] == width) continue;
    const bool is_weight = i == 1 && in.params.as<op::NormParams>().has_weight != 0;
    fail(in.name, is_weight ? "The weight" : "The bias", " must have shape (", width,
         ",), but has ", row, ".");
  }
}

Specs norm_infer(const Inference& in) {
  const auto params = in.params.as<op::NormParams>();
  require_count(in, 1 + int{params.has_weight != 0} + int{params.has_bias != 0});
  require_rows(in, in.count());
  return like_first_input(in);
}

Specs norm_backward_infer(const Inference& in) {
  require_count(in, 2 + int{in.params.as<op::NormParams>().has_weight != 0});
  require_rows(in, in.count() - 1);
  require_spec(in, in.count() - 1, in.shape(0), in.dtype(0));
  return like_first_input(in);
}

/// Rows with no weight or bias applied, and what each was multiplied by.
struct Normalized {
  array rows, scale;
};

Normalized normalize(const op::NormParams& params, const array& x) {
  // The difference of two halves cannot overflow.
  array rows = widened(x) * 0.5;
  if (params.centered != 0) rows = rows - mean(rows, -1, true);
  const array unit = unit_for(sum(abs(rows), -1, true) + std::sqrt(std::abs(params.eps)));
  rows = rows / unit;
  const array scale = rsqrt(mean(square(rows), -1, true) + params.eps / 4 / unit / unit);
  return {rows * scale, scale / unit * 0.5};
}

array composed_norm(const op::NormParams& params, std::span<const array> inputs) {
  array result = normalize(params, inputs[0]).rows;
  if (params.has_weight != 0) result = result * inputs[1];
  if (params.has_bias != 0) result = result + inputs.back();
  return astype(result, inputs[0].dtype());
}

array make_norm(const array& x, const OptionalArray& weight, const OptionalArray& bias, double eps,
                bool centered) {
  const op::NormParams params{eps, centered, weight.has_value(), bias.has_value()};
  // As in MLX, a bias takes part in promotion only beside a weight.
  Dtype dtype = weight ? promote_types(x.dtype(), weight->dtype()) : x.dtype();
  if (weight && bias) dtype = promote_types(dtype, bias->dtype());

  Inputs inputs{astype(x, dtype)};
  if (weight) inputs.push_back(astype(*weight, dtype));
  if (bias) inputs.push_back(astype(*bias, dtype));
  if (dtype == float64) {
    check_as_float32(name_for(params), op::kNorm, inputs, Params::of(params));
    return composed_norm(params, inputs);
  }
  return apply_op(name_for(params), op::kNorm, std::move(inputs), Params::of(params));
}

Arrays norm_composite(const Call& call, const Arrays& inputs) {
  return {composed_norm(call.params.as<op::NormParams>(), inputs)};
}

Derivatives norm_vjp(const Call& call, std::span<const array> cotangents, const InputMask& wanted) {
  const auto params = call.params.as<op::NormParams>();
  const array& x = call.inputs[0];
  const array& cotangent = cotangents[0];
  Derivatives result(call.inputs.size());
  if (wanted[0]) {
    Inputs inputs{x};
    if (params.has_weight != 0) inputs.push_back(call.inputs[1]);
    inputs.push_back(cotangent);
    result[0] =
        apply_op(name_for(params), op::kNormBackward, std::move(inputs), Params::of(params));
  }
  if (params.has_weight != 0 && wanted[1]) {
    result[1] =
        cotangent * make_norm(x, std::nullopt, std::nullopt, params.eps, params.centered != 0);
  }
  if (params.has_bias != 0 && wanted.back()) result.back() = cotangent;
  return result;
}

Arrays norm_backward_composite(const Call& call, const Arrays& inputs) {
  const auto params = call.params.as<op::NormParams>();
  const auto [rows, scale] = normalize(params, inputs[0]);
  array weighted = widened(inputs.back());
  if (params.has_weight != 0) weighted = weighted * inputs[1];
  array result = weighted - rows * mean(weighted * rows, -1, true);
  if (params.centered != 0) result = result - mean(weighted, -1, true);
  return {astype(result * scale, inputs[0].dtype())};
}

const RegisterRules kNorm(op::kNorm, {.infer = norm_infer,
                                      .arity = {1, 3},
                                      .vjp = norm_vjp,
                                      .composite = norm_composite});
const RegisterRules kNormBackward(op::kNormBackward, {.infer = norm_backward_infer,
                                                      .arity = {2, 3},
                                                      .composite = norm_backward_composite});

}  // namespace

array rms_norm(const array& x, const OptionalArray& weight, float eps) {
  return make_norm(x, weight, std::nullopt, eps, false);
}

array layer_norm(const array& x, const OptionalArray& weight, const OptionalArray& bias,
                 float eps) {
  return make_norm(x, weight, bias, eps, true);
}

}  // namespace brazen::fast
