// Builders of the functions in the scalar table.

#include "ops/elementwise.h"

#include "brazen/elementwise.h"
#include "core/ops/graph.h"
#include "ops/infer.h"

namespace brazen {

using scalar::Function;

namespace {

/// Only `astype` needs its result's dtype to be given.
array make_elementwise(Function function, Inputs&& inputs, Dtype converted = {}) {
  return apply_op(scalar::signature_of(function).name, op::kElementwise, std::move(inputs),
                  Params::of(op::ElementwiseParams{static_cast<int64_t>(function)}),
                  {{}, converted});
}

/// The dtype in which a function takes operands that promote to `dtype`.
Dtype operand_dtype(Function function, Dtype dtype) {
  const scalar::Signature& signature = scalar::signature_of(function);
  const scalar::TypeRule& rule = signature.rule;
  if (rule.takes.has(dtype)) return dtype;
  if (rule.converts.has(dtype)) return rule.substitute;
  // Programs written for MLX catch RuntimeError from the binary operations on bits.
  if (signature.arity == 2 && !rule.takes.has(float32)) {
    fail<std::runtime_error>(signature.name, "Needs integers or booleans, but the operands have, ",
                             "or promote to, ", dtype, ".");
  }
  fail(signature.name, "Cannot be applied to ", dtype, ".");
}

}  // namespace

array apply_scalar(Function function, const array& a) {
  return make_elementwise(function, {astype(a, operand_dtype(function, a.dtype()))});
}

array apply_scalar(Function function, const array& a, const array& b) {
  const Dtype dtype = operand_dtype(function, promote_types(a.dtype(), b.dtype()));
  Inputs inputs;
  inputs.push_back(astype(a, dtype));
  inputs.push_back(astype(b, dtype));
  return make_elementwise(function, std::move(inputs));
}

#define BRAZEN_BUILDER_PUBLIC_1(name) \
  array name(const array& a) { return apply_scalar(Function::name, a); }
#define BRAZEN_BUILDER_PUBLIC_2(name) \
  array name(const array& a, const array& b) { return apply_scalar(Function::name, a, b); }
#define BRAZEN_BUILDER_PUBLIC(name, arity) BRAZEN_BUILDER_PUBLIC_##arity(name)
#define BRAZEN_BUILDER_INTERNAL(name, arity)
#define BRAZEN_SCALAR(name, arity, rule, builder, ...) BRAZEN_BUILDER_##builder(name, arity)
#include "core/scalar/table.inc"
#undef BRAZEN_SCALAR

array materialize(const array& a) { return make_elementwise(Function::astype, {a}, a.dtype()); }

array astype(const array& a, Dtype dtype) {
  return a.dtype() == dtype ? a : make_elementwise(Function::astype, {a}, dtype);
}

array where(const array& condition, const array& x, const array& y) {
  const Dtype dtype = promote_types(x.dtype(), y.dtype());
  return make_elementwise(Function::where,
                          {astype(condition, bool_), astype(x, dtype), astype(y, dtype)});
}

array only(const array& condition, const array& value) {
  return where(condition, value, scalar_like(0, value));
}

array unit_for(const array& size) { return apply_scalar(Function::unit, size); }

array conjugate(const array& a) {
  return a.dtype() == complex64 ? apply_scalar(Function::conjugate, a) : a;
}

array bitwise_invert(const array& a) {
  return a.dtype() == bool_ ? logical_not(a) : apply_scalar(Function::invert, a);
}

array to_fp8(const array& x) { return apply_scalar(Function::to_fp8, x); }

array from_fp8(const array& x, Dtype dtype) {
  if (!is_floating(dtype)) fail("from_fp8", "Decodes to a floating dtype, not to ", dtype, ".");
  return astype(apply_scalar(Function::from_fp8, x), dtype);
}

}  // namespace brazen
