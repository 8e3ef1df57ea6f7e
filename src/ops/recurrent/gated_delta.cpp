#include "brazen/creation.h"
#include "brazen/fast.h"
#include "brazen/matmul.h"
#include "brazen/shape.h"
#include "core/ops/fast.h"
#include "ops/fast/precision.h"
#include "ops/rules.h"

namespace brazen::fast {
namespace {

constexpr std::string_view kName = "gated_delta_update";

/// The shape of the state, or an error if these are not queries, keys and values.
Shape state_shape(const Shape& q, const Shape& k, const Shape& v) {
  if (q.size() != 4 || v.size() != 4 || q != k || q[0] != v[0] || q[1] != v[1] || q[2] == 0 ||
      v[2] % q[2] != 0) {
    fail(kName, "Expected q and k of one shape (B, T, Hk, Dk), and v of shape (B, T, H, Dv) where ",
         "Hk divides H, but got ", q, ", ", k, " and ", v, ".");
  }
  return {v[0], v[2], v[3], k[3]};
}

Specs gated_delta_infer(const Inference& in) {
  require_dtype(in, 0, 3, float32);
  const Shape state = state_shape(in.shape(0), in.shape(1), in.shape(2));
  const Shape gates = dims(in.shape(2), 0, 3);
  const bool gates_channels = dims(in.shape(3), 3) != Shape{1};
  require_spec(in, 3, join(gates, {gates_channels ? state.back() : 1}), float32);
  require_spec(in, 4, gates, float32);
  require_spec(in, 5, state, float32);
  require_spec(in, 6, dims(gates, 0, 2), bool_);
  return {in.spec(2), in.spec(5)};
}

/// The recurrence, unrolled over time, on kGatedDelta's inputs.
Arrays composed_gated_delta(std::span<const array> inputs) {
  const array& v = inputs[2];
  array state = inputs[5];
  if (v.shape(1) == 0) return {v, state};
  const int64_t group = v.shape(2) / inputs[1].shape(2);
  // Each step's part of an input, with one more axis so that it broadcasts against the state.
  const auto steps = [](const array& a, const AxisSet& added) {
    return unstack(expand_dims(a, added), 1);
  };
  const Arrays queries = steps(repeat(inputs[0], group, 2), 4);
  const Arrays keys = steps(repeat(inputs[1], group, 2), 4);
  const Arrays values = steps(v, 4);
  const Arrays decays = steps(inputs[3], 3);
  const Arrays rates = steps(inputs[4], {3, 4});
  const Arrays active = steps(inputs[6], {2, 3, 4});

  Arrays outputs;
  for (size_t t = 0; t < values.size(); ++t) {
    const array decayed = state * decays[t];
    const array correction = (values[t] - matmul(decayed, keys[t])) * rates[t];
    const array updated = decayed + correction * matrix_transpose(keys[t]);
    outputs.push_back(where(active[t], matmul(updated, queries[t]), scalar_like(0, v)));
    state = where(active[t], updated, state);
  }
  return {squeeze(stack(outputs, 1), -1), state};
}

Arrays gated_delta_composite(const Call& /*call*/, const Arrays& inputs) {
  return composed_gated_delta(inputs);
}

const RegisterRules kGatedDelta(op::kGatedDelta, {.infer = gated_delta_infer,
                                                  .arity = {7},
                                                  .composite = gated_delta_composite});

array fitted(std::string_view what, const array& a, const Shape& shape, Dtype dtype) {
  if (a.ndim() != std::ssize(shape) || !broadcasts_to(a.shape(), shape)) {
    fail(kName, "Expected ", what, " of shape ", shape, ", but got ", a.shape(), ".");
  }
  return broadcast_to(astype(a, dtype), shape);
}

}  // namespace

Arrays gated_delta_update(const array& q, const array& k, const array& v, const array& gamma,
                          const array& beta, const OptionalArray& initial_state,
                          const OptionalArray& mask) {
  const Dtype dtype = at_least_float(promote_types(q.dtype(), promote_types(k.dtype(), v.dtype())));
  require_floating(kName, "The inputs", dtype);
  const Shape state = state_shape(q.shape(), k.shape(), v.shape());
  const Dtype wide = dtype == float64 ? float64 : float32;
  const Shape gates = dims(v.shape(), 0, 3);
  Inputs inputs{
      astype(q, wide),
      astype(k, wide),
      astype(v, wide),
      gamma.ndim() == 4 ? fitted("gamma", gamma, join(gates, {k.shape(3)}), wide)
                        : expand_dims(fitted("gamma", gamma, gates, wide), 3),
      fitted("beta", beta, gates, wide),
      initial_state ? fitted("a state", *initial_state, state, wide) : zeros(state, wide),
      mask ? fitted("a mask", *mask, dims(gates, 0, 2), bool_) : ones(dims(gates, 0, 2), bool_)};
  const Arrays results = wide == float64 ? composed_gated_delta(inputs)
                                         : apply_tuple(kName, op::kGatedDelta, std::move(inputs));
  return {astype(results[0], dtype), results[1]};
}

}  // namespace brazen::fast
