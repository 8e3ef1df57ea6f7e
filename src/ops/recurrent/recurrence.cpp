#include <cmath>

#include "brazen/creation.h"
#include "brazen/fast.h"
#include "brazen/matmul.h"
#include "brazen/recurrent.h"
#include "brazen/reduce.h"
#include "core/ops/recurrent.h"
#include "ops/elementwise.h"
#include "ops/recurrent/shared.h"

namespace brazen::fast {
namespace {

using op::BetaForm;
using op::RecurrenceParams;
using op::RecurrenceRule;
using At = op::RecurrenceInputs;

constexpr std::string_view kName = "linear_recurrence";

/// The shape of the state, or an error if these are not queries, keys and values.
Shape state_shape(std::string_view name, const Shape& q, const Shape& k, const Shape& v) {
  if (q.size() != 4 || v.size() != 4 || q != k || q[0] != v[0] || q[1] != v[1] || q[2] == 0 ||
      v[2] % q[2] != 0) {
    fail(name, "Expected q and k of one shape (B, T, Hk, Dk), and v of shape (B, T, H, Dv) where ",
         "Hk divides H, but got ", q, ", ", k, " and ", v, ".");
  }
  return {v[0], v[2], v[3], k[3]};
}

/// Checks kRecurrence's inputs, after which there are `more`.
At require_recurrence(const Inference& in, int more) {
  const auto params = in.params.as<RecurrenceParams>();
  require_choice(in, "The rule", params.rule, RecurrenceRule::linear, RecurrenceRule::low_rank);
  require_choice(in, "The form of beta", params.beta, BetaForm::one, BetaForm::step);
  const At at(params);
  require_count(in, at.count + more);
  const Dtype dtype = in.dtype(At::q);
  require_narrow_float(in.name, "The inputs", dtype);
  require_dtype(in, At::k, At::v + 1, dtype);
  const Shape state = state_shape(in.name, in.shape(At::q), in.shape(At::k), in.shape(At::v));
  require_input(in, "a state", at.state, state, float32);

  const auto require_floats = [&](std::string_view what, int input, const Shape& shape) {
    if (input < 0) return;
    require_shape(in, what, input, shape);
    require_narrow_float(in.name, what, in.dtype(input));
  };
  const Shape gates = dims(in.shape(At::v), 0, 3);
  const int64_t heads = gates[2];
  const int64_t gate_width = dims(in.shape(At::gate), 3) == Shape{1} ? 1 : state.back();
  require_floats("a gate", At::gate, join(gates, {gate_width}));
  require_floats("beta", at.beta, gates);
  require_floats("log_rate", at.log_rate, {heads});
  require_floats("step_bias", at.step_bias, {heads * gate_width});
  require_floats("skip", at.skip, {heads});
  if (at.mask >= 0) require_input(in, "a mask", at.mask, dims(gates, 0, 2), bool_);
  if (at.a >= 0) {
    require_input(in, "a", at.a, in.shape(At::k), dtype);
    require_input(in, "b", at.b, in.shape(At::k), dtype);
  }
  if (params.beta == BetaForm::step && (params.has_rates == 0 || gate_width != 1)) {
    fail(in.name, "beta must be given, since there is no one step size for each head.");
  }
  if (!(params.min_step <= params.max_step)) {
    fail(in.name, "The step size cannot lie between ", params.min_step, " and ", params.max_step,
         ".");
  }
  return at;
}

Specs recurrence_infer(const Inference& in) {
  const At at = require_recurrence(in, 0);
  return {in.spec(At::v), in.spec(at.state)};
}

Specs recurrence_backward_infer(const Inference& in) {
  const At at = require_recurrence(in, 2);
  const auto params = in.params.as<RecurrenceParams>();
  if (params.beta != BetaForm::given || params.has_rates != 0 || params.has_skip != 0 ||
      params.normalizes != 0 || params.scale != 1) {
    fail(in.name, "The recurrence is not a plain one.");
  }
  require_dtype(in, At::gate, at.beta + 1, float32);
  require_spec(in, at.count, in.shape(At::v), in.dtype(At::v));
  require_spec(in, at.count + 1, in.shape(at.state), float32);
  const Spec keys{join(dims(in.shape(At::v), 0, 3), {in.shape(At::k)[3]}), float32};
  Specs results{keys, keys, in.spec(At::v), in.spec(At::gate), in.spec(at.beta), in.spec(at.state)};
  if (at.a >= 0) results.push_back(keys), results.push_back(keys);
  return results;
}

/// A plain recurrence's q, k, gate and beta, from kRecurrence's inputs. q and k keep their dtype.
Arrays plain_operands(const RecurrenceParams& params, const Arrays& inputs) {
  const At at(params);
  const auto scaled = [&](array x, double scale) {
    if (params.normalizes != 0) {
      const auto width = static_cast<double>(std::max<int64_t>(1, x.shape(3)));
      x = rms_norm(x, std::nullopt, static_cast<float>(params.eps / width));
      scale /= std::sqrt(width);
    }
    return scale == 1 ? x : astype(widened(x) * scale, x.dtype());
  };
  array decay = widened(inputs[At::gate]);
  array beta = at.beta >= 0 ? widened(inputs[at.beta])
                            : ones(dims(inputs[At::v].shape(), 0, 3), decay.dtype());
  if (params.beta == BetaForm::logit) beta = sigmoid(beta);
  if (params.has_rates != 0) {
    const array logits = decay + reshape(widened(inputs[at.step_bias]), dims(decay.shape(), 2));
    const array step =
        clip(logaddexp(logits, scalar_like(0, logits)), scalar_like(params.min_step, logits),
             scalar_like(params.max_step, logits));
    decay = exp(-exp(expand_dims(widened(inputs[at.log_rate]), 1)) * step);
    if (params.beta == BetaForm::step) beta = squeeze(step, 3);
  }
  return {scaled(inputs[At::q], params.scale), scaled(inputs[At::k], 1), decay, beta};
}

/// `a`, shaped like v, with zeros at the masked steps.
array unmasked(const At& at, std::span<const array> inputs, const array& a) {
  return at.mask < 0 ? a : only(expand_dims(inputs[at.mask], {2, 3}), a);
}

/// Keys with one for each of v's heads.
array for_each_head(const array& keys, const array& v) {
  return repeat(widened(keys), v.shape(2) / keys.shape(2), 2);
}

/// The recurrence, unrolled over time.
Arrays composed(const RecurrenceParams& params, Arrays inputs) {
  const At at(params);
  const array& v = inputs[At::v];
  array state = inputs[at.state];
  if (v.shape(1) == 0) return {v, state};
  for (const int input : {At::q, At::k}) inputs[input] = widened(inputs[input]);
  const Arrays plain = plain_operands(params, inputs);
  const auto columns = [&](const array& keys) { return steps_of(for_each_head(keys, v), 4); };
  const Arrays queries = columns(plain[0]), keys = columns(plain[1]), values = steps_of(v, 4);
  const Arrays decays = steps_of(plain[2], 3), betas = steps_of(plain[3], {3, 4});
  const Arrays as = at.a < 0 ? Arrays{} : columns(inputs[at.a]);
  const Arrays bs = at.b < 0 ? Arrays{} : columns(inputs[at.b]);
  const Arrays active =
      at.mask < 0 ? Arrays{} : unstack(expand_dims(inputs[at.mask], {2, 3, 4}), 1);

  Arrays outputs;
  for (size_t t = 0; t < values.size(); ++t) {
    array next = state * decays[t];
    const array error =
        params.rule == RecurrenceRule::delta ? values[t] - matmul(next, keys[t]) : values[t];
    next = next + error * betas[t] * matrix_transpose(keys[t]);
    if (at.a >= 0) next = next + matmul(state, as[t]) * matrix_transpose(bs[t]);
    outputs.push_back(matmul(next, queries[t]));
    state = at.mask < 0 ? next : where(active[t], next, state);
  }
  array out = squeeze(stack(outputs, 1), -1);
  if (at.skip >= 0) out = out + widened(v) * expand_dims(widened(inputs[at.skip]), 1);
  return {astype(unmasked(at, inputs, out), v.dtype()), state};
}

Arrays recurrence_composite(const Call& call, const Arrays& inputs) {
  return composed(call.params.as<RecurrenceParams>(), inputs);
}

/// The inputs of a plain recurrence that have cotangents, in the order of those.
SmallVector<int, 8> differentiated(const At& at) {
  SmallVector<int, 8> inputs{At::q, At::k, At::v, At::gate, at.beta, at.state};
  if (at.a >= 0) inputs.push_back(at.a), inputs.push_back(at.b);
  return inputs;
}

Arrays recurrence_backward_composite(const Call& call, const Arrays& inputs) {
  const auto params = call.params.as<RecurrenceParams>();
  const At at(params);
  const auto positions = differentiated(at);
  Arrays primals;
  for (const int input : positions) {
    const bool is_keys = input < At::v || input > at.state;
    primals.push_back(is_keys ? for_each_head(inputs[input], inputs[At::v]) : inputs[input]);
  }
  const auto forward = [&](const Arrays& given) {
    Arrays all = inputs;
    for (size_t i = 0; i < given.size(); ++i) all[positions[i]] = given[i];
    return composed(params, all);
  };
  return vjp(forward, primals, {inputs[at.count], inputs[at.count + 1]}).second;
}

Derivatives recurrence_vjp(const Call& call, std::span<const array> cotangents,
                           const InputMask& /*wanted*/) {
  const auto params = call.params.as<RecurrenceParams>();
  const At at(params);
  const Arrays inputs(call.inputs.begin(), call.inputs.end());
  const array& v = inputs[At::v];

  const Arrays plain = plain_operands(params, inputs);
  Inputs operands{plain[0], plain[1], v, plain[2], plain[3]};
  for (const int input : {at.state, at.mask, at.a, at.b}) {
    if (input >= 0) operands.push_back(inputs[input]);
  }
  operands.push_back(cotangents[0]);
  operands.push_back(cotangents[1]);
  const Arrays found =
      apply_tuple(kName, op::kRecurrenceBackward, std::move(operands),
                  Params::of(RecurrenceParams{params.rule, BetaForm::given, params.has_mask}));
  const auto for_key_heads = [&](const array& parts) {
    const int64_t key_heads = inputs[At::k].shape(2), group = v.shape(2) / key_heads;
    return astype(group == 1 ? parts : sum(unflatten(parts, 2, {key_heads, group}), 3), v.dtype());
  };

  // Back from the plain operands to the inputs that they were made from.
  SmallVector<int, 8> sources;
  Arrays primals;
  for (const int input : {At::q, At::k, At::gate, at.beta, at.log_rate, at.step_bias}) {
    if (input >= 0) sources.push_back(input), primals.push_back(inputs[input]);
  }
  const auto to_plain = [&](const Arrays& given) {
    Arrays all = inputs;
    for (size_t i = 0; i < given.size(); ++i) all[sources[i]] = given[i];
    return plain_operands(params, all);
  };
  const Arrays pulled =
      vjp(to_plain, primals, {for_key_heads(found[0]), for_key_heads(found[1]), found[3], found[4]})
          .second;

  Derivatives result(inputs.size());
  for (size_t i = 0; i < pulled.size(); ++i) result[sources[i]] = pulled[i];
  result[At::v] = found[2];
  result[at.state] = found[5];
  if (at.a >= 0) result[at.a] = for_key_heads(found[6]), result[at.b] = for_key_heads(found[7]);
  if (at.skip >= 0) {
    const array cotangent = widened(cotangents[0]);
    result[At::v] =
        found[2] + unmasked(at, inputs, cotangent * expand_dims(widened(inputs[at.skip]), 1));
    result[at.skip] = sum(unmasked(at, inputs, cotangent * v), {0, 1, 3});
  }
  return result;
}

const RegisterRules kRecurrence(op::kRecurrence, {.infer = recurrence_infer,
                                                  .arity = {5, 12},
                                                  .vjp = recurrence_vjp,
                                                  .composite = recurrence_composite});
const RegisterRules kRecurrenceBackward(op::kRecurrenceBackward,
                                        {.infer = recurrence_backward_infer,
                                         .arity = {8, 11},
                                         .composite = recurrence_backward_composite});

RecurrenceParams params_for(const RecurrenceOptions& options, bool has_beta, bool has_mask) {
  const std::string_view rule = options.rule;
  if (rule != "linear" && rule != "delta" && rule != "low_rank") {
    fail(kName, "The rule must be 'linear', 'delta' or 'low_rank', but is '", rule, "'.");
  }
  const bool is_low_rank = rule == "low_rank", has_rates = options.log_rate.has_value();
  if (options.a.has_value() != is_low_rank || options.b.has_value() != is_low_rank) {
    fail(kName, "The rule 'low_rank' needs both a and b, and no other rule takes them.");
  }
  if (!has_rates && (options.step_bias || options.step_limits != RecurrenceOptions{}.step_limits)) {
    fail(kName, "step_bias and step_limits need log_rate.");
  }
  if (options.beta_is_logit && !has_beta) fail(kName, "beta_is_logit needs beta.");
  const BetaForm given = options.beta_is_logit ? BetaForm::logit : BetaForm::given;
  const BetaForm absent = has_rates ? BetaForm::step : BetaForm::one;
  const RecurrenceRule diagonal = rule == "delta" ? RecurrenceRule::delta : RecurrenceRule::linear;
  return {.rule = is_low_rank ? RecurrenceRule::low_rank : diagonal,
          .beta = has_beta ? given : absent,
          .has_mask = has_mask,
          .has_skip = options.skip.has_value(),
          .has_rates = has_rates,
          .min_step = options.step_limits.first,
          .max_step = options.step_limits.second,
          .normalizes = options.norm_eps.has_value(),
          .eps = options.norm_eps.value_or(0),
          .scale = options.scale};
}

Arrays make_recurrence(std::string_view name, const array& q, const array& k, const array& v,
                       const array& gate, const OptionalArray& beta, const OptionalArray& state,
                       const OptionalArray& mask, const RecurrenceOptions& options) {
  const RecurrenceParams params = params_for(options, beta.has_value(), mask.has_value());
  const Dtype dtype = at_least_float(promote_types(q.dtype(), promote_types(k.dtype(), v.dtype())));
  require_floating(name, "The inputs", dtype);
  const Dtype wide = dtype == float64 ? float64 : float32;
  const Shape states = state_shape(name, q.shape(), k.shape(), v.shape());
  const Shape gates = dims(v.shape(), 0, 3);
  // Kernels read gates in any dtype of their own, so that a model's parameters need no casts.
  const auto floats = [&](const array& a, const Shape& shape) {
    return fitted(a, shape, dtype != float64 && is_half(a.dtype()) ? a.dtype() : wide);
  };
  const array gate_rows = gate.ndim() == 3 ? expand_dims(gate, 3) : gate;
  const int64_t gate_width = gate_rows.ndim() == 4 && gate_rows.shape(3) != 1 ? k.shape(3) : 1;

  Inputs inputs{astype(q, dtype), astype(k, dtype), astype(v, dtype),
                floats(gate_rows, join(gates, {gate_width}))};
  if (beta) inputs.push_back(floats(*beta, gates));
  inputs.push_back(state ? fitted(*state, states, wide) : zeros(states, wide));
  if (mask) inputs.push_back(fitted(*mask, dims(gates, 0, 2), bool_));
  if (options.a && options.b) {
    inputs.push_back(astype(*options.a, dtype));
    inputs.push_back(astype(*options.b, dtype));
  }
  if (options.log_rate) {
    const Shape biases{gates[2] * gate_width};
    inputs.push_back(floats(flatten(*options.log_rate), {gates[2]}));
    inputs.push_back(options.step_bias ? floats(flatten(*options.step_bias), biases)
                                       : zeros(biases, wide));
  }
  if (options.skip) inputs.push_back(floats(*options.skip, {gates[2]}));
  return apply_or_compose(name, op::kRecurrence, std::move(inputs), Params::of(params));
}

}  // namespace

Arrays linear_recurrence(const array& q, const array& k, const array& v, const array& gate,
                         const OptionalArray& beta, const OptionalArray& state,
                         const OptionalArray& mask, const RecurrenceOptions& options) {
  return make_recurrence(kName, q, k, v, gate, beta, state, mask, options);
}

Arrays gated_delta_update(const array& q, const array& k, const array& v, const array& gamma,
                          const array& beta, const OptionalArray& initial_state,
                          const OptionalArray& mask) {
  return make_recurrence("gated_delta_update", q, k, v, gamma, beta, initial_state, mask,
                         {.rule = "delta"});
}

}  // namespace brazen::fast
