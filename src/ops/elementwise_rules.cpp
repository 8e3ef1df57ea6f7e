// The rules of op::kElementwise, from the partial derivatives in the scalar table.

#include <numbers>

#include "brazen/elementwise.h"
#include "core/ops/graph.h"
#include "ops/elementwise.h"
#include "ops/reduce/reduce.h"
#include "ops/rules.h"

namespace brazen {
namespace {

constexpr std::nullopt_t kZero = std::nullopt;

// A derivative that is zero stays zero, whatever meets it: it belongs to a term that is masked or
// saturated, whose other factor may have overflowed, or lie outside its function's domain.
array scaled(const array& g, const array& slope) { return multiply_no_nan(g, slope); }
array divided(const array& g, const array& divisor) {
  return apply_scalar(scalar::Function::divide_no_nan, g, divisor);
}

/// bfloat16 has the range of float32 already.
array wide(const array& a) { return a.dtype() == float16 ? astype(a, float32) : a; }

/// b / (a^2 + b^2)
array angle_slope(const array& a, const array& b) {
  const array unit = unit_for(at_least_float32(maximum(abs(a), abs(b))));
  return divided(b / unit, square(a / unit) + square(b / unit)) / unit;
}

/// 1 / sqrt(a^2 + 1)
array arcsinh_slope(const array& a) {
  const array shrink = 1 / unit_for(at_least_float32(abs(a)) + 1);
  return rsqrt(square(a * shrink) + square(shrink)) * shrink;
}

/// `sigmoid`, extended to complex numbers.
array logistic_of(const array& a) {
  return a.dtype() == complex64 ? reciprocal(exp(-a) + 1) : sigmoid(a);
}

using Partials = OptionalArray (*)(size_t operand, const array& g, const array& a, const array& b,
                                   const array& y);

#define BRAZEN_PARTIALS(first, second, third, ...)                                        \
  [](size_t operand, [[maybe_unused]] const array& g, [[maybe_unused]] const array& a,    \
     [[maybe_unused]] const array& b, [[maybe_unused]] const array& y) -> OptionalArray { \
    if (operand == 0) return first;                                                       \
    if (operand == 1) return second;                                                      \
    return third;                                                                         \
  }
constexpr Partials kPartials[] = {
#define BRAZEN_SCALAR(name, arity, rule, builder, doc, value, ...) \
  BRAZEN_PARTIALS(__VA_ARGS__, kZero, kZero, kZero),
#include "core/scalar/table.inc"
#undef BRAZEN_SCALAR
};

/// `g` times the derivative of a call with respect to one operand.
OptionalArray partial(const Call& call, size_t operand, const array& g) {
  const int64_t function = call.params.as<op::ElementwiseParams>().function;
  const Dtype dtype = call.output().dtype();
  const bool truncates = is_inexact(call.inputs.back().dtype()) && !is_inexact(dtype);
  if (dtype == bool_ || truncates) return kZero;
  const OptionalArray term =
      kPartials[function](operand, g, call.inputs.front(), call.inputs.back(), call.output());
  // Narrowed at once, so that no term is stored in float32.
  return term && is_half(g.dtype()) && term->dtype() == float32 ? astype(*term, g.dtype()) : term;
}

Derivatives elementwise_vjp(const Call& call, std::span<const array> cotangents,
                            const InputMask& wanted) {
  // A cotangent is multiplied by the conjugate of the derivative.
  const array g = conjugate(cotangents[0]);
  Derivatives results(call.inputs.size());
  for (size_t i = 0; i < results.size(); ++i) {
    if (!wanted[i]) continue;
    if (const OptionalArray term = partial(call, i, g)) results[i] = conjugate(*term);
  }
  return results;
}

Derivatives elementwise_jvp(const Call& call, const Derivatives& tangents) {
  OptionalArray total;
  for (size_t i = 0; i < tangents.size(); ++i) {
    if (!tangents[i]) continue;
    if (const OptionalArray term = partial(call, i, *tangents[i])) {
      total = total ? *total + *term : *term;
    }
  }
  return {total};
}

Dtype result_dtype(const Inference& in, scalar::Function function) {
  if (function == scalar::Function::astype) return in.requested.dtype;
  const scalar::TypeRule& rule = scalar::signature_of(function).rule;
  const Dtype dtype = in.dtype(in.count() - 1);
  if (!rule.takes.has(dtype)) fail(in.name, "Cannot be applied to ", dtype, ".");
  const int conditions = function == scalar::Function::where ? 1 : 0;
  if (conditions > 0) require_dtype(in, 0, conditions, bool_);
  require_dtype(in, conditions, in.count() - 1, dtype);
  return rule.result_for(dtype);
}

Specs elementwise_infer(const Inference& in) {
  const int64_t row = in.params.as<op::ElementwiseParams>().function;
  if (row < 0 || row >= scalar::kFunctionCount) {
    fail(in.name, "There is no scalar function number ", row, ".");
  }
  require_count(in, scalar::kSignatures[row].arity);
  Specs results(in.shape(0), result_dtype(in, static_cast<scalar::Function>(row)));
  Shape& shape = results[0].shape;
  for (int i = 1; i < in.count(); ++i) {
    const Shape& other = in.shape(i);
    if (!other.empty() && other != shape) shape = broadcast_shapes(in.name, shape, other);
  }
  return results;
}

Arrays elementwise_vmap(const Call& call, const Batch& batch) {
  Inputs inputs = batch.inputs;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (batch.batched[i]) inputs[i] = batch.aligned(static_cast<int>(i), call.output().ndim());
  }
  return {call.reapply(std::move(inputs))};
}

const RegisterRules kElementwise(op::kElementwise, {.infer = elementwise_infer,
                                                    .arity = {1, 3},
                                                    .vjp = elementwise_vjp,
                                                    .jvp = elementwise_jvp,
                                                    .vmap = elementwise_vmap});

}  // namespace
}  // namespace brazen
