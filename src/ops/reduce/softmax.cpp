// Softmax and logsumexp: fused on the last axis, and composites elsewhere.

#include "brazen/elementwise.h"
#include "brazen/reduce.h"
#include "brazen/shape.h"
#include "ops/elementwise.h"
#include "ops/reduce/reduce.h"
#include "ops/rules.h"
#include "ops/small_gradients.h"

namespace brazen {
namespace {

bool is_fused(const array& a, const Axes& axes) {
  return axes == Axes{a.ndim() - 1} && is_narrow_float(a.dtype());
}

/// What to subtract so that no exponential overflows. It cancels, so it needs no derivative.
array peak_of(const array& a, const Axes& axes) {
  return at_least_float32(max(real(stop_gradient(a)), axes, true));
}

array composite_softmax(const array& a, const Axes& axes) {
  const array weights = exp(a - peak_of(a, axes));
  return astype(weights / sum(weights, axes, true), a.dtype());
}

array composite_logsumexp(const array& a, const Axes& axes, bool keepdims) {
  const array peak = peak_of(a, axes);
  const array shift = only(isfinite(peak), peak);
  const array result = astype(log(sum(exp(a - shift), axes, true)) + shift, a.dtype());
  return keepdims ? result : squeeze(result, axes);
}

Specs softmax_infer(const Inference& in) {
  require_float_rows(in);
  return like_first_input(in);
}

/// The Jacobian is symmetric, so this serves both directions.
array softmax_derivative(const Call& call, const array& g) {
  const array& y = call.output();
  const array total =
      reduce(op::Combine::sum, multiply_no_nan(g, y), {y.ndim() - 1}, true, float32);
  return astype(multiply_no_nan(y, g - total), y.dtype());
}

Derivatives softmax_vjp(const Call& call, std::span<const array> cotangents,
                        const InputMask& /*wanted*/) {
  return {softmax_derivative(call, cotangents[0])};
}

Derivatives softmax_jvp(const Call& call, const Derivatives& tangents) {
  return {softmax_derivative(call, *tangents[0])};
}

Arrays softmax_composite(const Call& /*call*/, const Arrays& inputs) {
  return {composite_softmax(inputs[0], {inputs[0].ndim() - 1})};
}

bool keeps_dims(const Params& params) { return params.as<op::LogSumExpParams>().keepdims != 0; }

Specs logsumexp_infer(const Inference& in) {
  require_float_rows(in);
  require_elements(in);
  if (in.shape(0).back() == 0) fail(in.name, "The rows of shape ", in.shape(0), " are empty.");
  Shape shape = dims(in.shape(0), 0, -1);
  if (keeps_dims(in.params)) shape.push_back(1);
  return {shape, in.dtype(0)};
}

Derivatives logsumexp_vjp(const Call& call, std::span<const array> cotangents,
                          const InputMask& /*wanted*/) {
  const array g = keeps_dims(call.params) ? cotangents[0] : expand_dims(cotangents[0], -1);
  const array& x = call.inputs[0];
  return {multiply_no_nan(needs_small_gradients(x) ? astype(g, float32) : g, softmax(x, -1))};
}

Derivatives logsumexp_jvp(const Call& call, const Derivatives& tangents) {
  return {
      sum(multiply_no_nan(*tangents[0], softmax(call.inputs[0], -1)), -1, keeps_dims(call.params))};
}

Arrays logsumexp_composite(const Call& call, const Arrays& inputs) {
  return {composite_logsumexp(inputs[0], {inputs[0].ndim() - 1}, keeps_dims(call.params))};
}

const RegisterRules kSoftmax(op::kSoftmax, {.infer = softmax_infer,
                                            .vjp = softmax_vjp,
                                            .jvp = softmax_jvp,
                                            .vmap = leading_axes_vmap,
                                            .composite = softmax_composite});
const RegisterRules kLogSumExp(op::kLogSumExp, {.infer = logsumexp_infer,
                                                .vjp = logsumexp_vjp,
                                                .jvp = logsumexp_jvp,
                                                .vmap = leading_axes_vmap,
                                                .composite = logsumexp_composite});

}  // namespace

array softmax(const array& a, const AxisSet& axes, bool /*precise*/) {
  if (a.ndim() == 0 && axes.listed && !axes.listed->empty()) {
    fail("softmax", "A scalar has no axes, but ", *axes.listed, " were given.");
  }
  const Axes listed = reduction_axes("softmax", axes, a);
  array values = astype(a, at_least_float(a.dtype()));
  if (is_fused(values, listed)) return apply_op("softmax", op::kSoftmax, {values});
  // Reading the size tells a shapeless trace that it holds for empty arrays only.
  if (product(free_shape(a)) == 0 && a.size() == 0) return values;
  return composite_softmax(values, listed);
}

array logsumexp(const array& a, const AxisSet& axes, bool keepdims) {
  if (product(free_shape(a)) == 0) fail("logsumexp", "Shape ", free_shape(a), " is empty.");
  if (a.ndim() == 0 && axes.listed && !axes.listed->empty()) {
    fail("logsumexp", "A scalar has no axes, but ", *axes.listed, " were given.");
  }
  const Axes listed = reduction_axes("logsumexp", axes, a);
  array values = astype(a, at_least_float(a.dtype()));
  if (listed.empty()) return values;
  if (!is_fused(values, listed)) return composite_logsumexp(values, listed, keepdims);
  return apply_op("logsumexp", op::kLogSumExp, {values}, Params::of(op::LogSumExpParams{keepdims}));
}

}  // namespace brazen
