#include "brazen/conv.h"
#include "brazen/creation.h"
#include "brazen/indexing.h"
#include "brazen/recurrent.h"
#include "brazen/reduce.h"
#include "core/ops/recurrent.h"
#include "ops/elementwise.h"
#include "ops/recurrent/shared.h"

namespace brazen::fast {
namespace {

constexpr std::string_view kName = "causal_conv1d";

Shape state_shape(std::string_view name, const Shape& x, const Shape& weight) {
  if (x.size() != 3 || weight.size() != 3 || weight[0] != x[2] || weight[1] == 0 ||
      weight[2] != 1) {
    fail(name, "Expected x of shape (B, T, C) and a weight of shape (C, K, 1), but got ", x,
         " and ", weight, ".");
  }
  return {x[0], weight[1] - 1, x[2]};
}

Specs causal_conv_infer(const Inference& in) {
  const auto params = in.params.as<op::CausalConvParams>();
  require_count(
      in, 3 + int{params.has_bias != 0} + int{params.has_mask != 0} + int{params.has_lengths != 0});
  const Dtype dtype = in.dtype(0);
  require_narrow_float(in.name, "The inputs", dtype);
  require_dtype(in, 1, 2, dtype);
  const Shape& x = in.shape(0);
  require_input(in, "a state", 2, state_shape(in.name, x, in.shape(1)), dtype);
  int next = 3;
  if (params.has_bias != 0) require_input(in, "a bias", next++, {x[2]}, dtype);
  if (params.has_mask != 0) require_input(in, "a mask", next++, dims(x, 0, 2), bool_);
  if (params.has_lengths != 0) require_input(in, "lengths", next, {x[0]}, int32);
  return {in.spec(0), in.spec(2)};
}

/// `a`, shaped like x, with zeros at the masked steps.
array unmasked(const op::CausalConvParams& params, std::span<const array> inputs, const array& a) {
  return params.has_mask == 0 ? a : only(expand_dims(inputs[params.has_bias != 0 ? 4 : 3], 2), a);
}

/// The state followed by x.
array history(const op::CausalConvParams& params, std::span<const array> inputs) {
  return concatenate({inputs[2], unmasked(params, inputs, inputs[0])}, 1);
}

/// Where the new state lies in the history, (B, K - 1, 1), for an op that has lengths.
array state_positions(std::span<const array> inputs) {
  const array ends = clip(inputs.back(), array(0), array(inputs[0].shape(1), int32));
  return expand_dims(expand_dims(ends, 1) + arange(inputs[2].shape(1)), 2);
}

Arrays causal_conv_composite(const Call& call, const Arrays& inputs) {
  const auto params = call.params.as<op::CausalConvParams>();
  const array& x = inputs[0];
  if (x.size() == 0) return {x, inputs[2]};
  const array all = history(params, inputs);
  array y = conv1d(widened(all), widened(inputs[1]), 1, 0, 1, x.shape(2));
  if (params.has_bias != 0) y = y + inputs[3];
  if (params.silu != 0) y = y * sigmoid(y);
  return {astype(y, x.dtype()), params.has_lengths != 0
                                    ? take_along_axis(all, state_positions(inputs), 1)
                                    : slice_axis(all, 1, x.shape(1), all.shape(1))};
}

/// The composite's would pass over float32 copies of x several times.
Derivatives causal_conv_vjp(const Call& call, std::span<const array> cotangents,
                            const InputMask& wanted) {
  auto params = call.params.as<op::CausalConvParams>();
  const array &x = call.inputs[0], &weight = call.inputs[1];
  const int64_t steps = x.shape(1), kept = weight.shape(1) - 1;
  Derivatives result(call.inputs.size());
  if (x.size() == 0) {
    result[2] = cotangents[1];
    return result;
  }
  array d_sums = cotangents[0];
  if (std::exchange(params.silu, 0) != 0) {
    const array sums = widened(apply_tuple(
        kName, call.op, Inputs(call.inputs.begin(), call.inputs.end()), Params::of(params))[0]);
    const array gate = sigmoid(sums);
    d_sums = astype(d_sums * gate * (1 + sums * (1 - gate)), x.dtype());
  }

  array d_history = conv1d(d_sums, flip(weight, 1), 1, kept, 1, x.shape(2));
  if (params.has_lengths != 0) {
    d_history = scatter_along_axis(d_history, state_positions(call.inputs), cotangents[1], 1,
                                   ScatterMode::add);
  } else {
    d_history = index_update(d_history, {Slice{}, Slice{steps}}, cotangents[1], ScatterMode::add);
  }
  result[0] = unmasked(params, call.inputs, slice_axis(d_history, 1, kept, kept + steps));
  result[2] = slice_axis(d_history, 1, 0, kept);
  if (wanted[1]) {
    const array all = history(params, call.inputs);
    Arrays taps;
    for (int64_t tap = 0; tap <= kept; ++tap) {
      taps.push_back(sum(widened(d_sums) * slice_axis(all, 1, tap, tap + steps), {0, 1}));
    }
    result[1] = expand_dims(stack(taps, 1), 2);
  }
  if (params.has_bias != 0) result[3] = d_sums;
  return result;
}

const RegisterRules kCausalConv(op::kCausalConv, {.infer = causal_conv_infer,
                                                  .arity = {3, 6},
                                                  .vjp = causal_conv_vjp,
                                                  .composite = causal_conv_composite});

}  // namespace

Arrays causal_conv1d(const array& x, const array& weight, const OptionalArray& bias,
                     const OptionalArray& state, const OptionalArray& mask,
                     const OptionalArray& lengths, bool silu) {
  Dtype dtype = at_least_float(promote_types(x.dtype(), weight.dtype()));
  if (bias) dtype = promote_types(dtype, bias->dtype());
  if (state) dtype = promote_types(dtype, state->dtype());
  require_floating(kName, "The inputs", dtype);
  const Shape states = state_shape(kName, x.shape(), weight.shape());
  Inputs inputs{astype(x, dtype), astype(weight, dtype),
                state ? fitted(*state, states, dtype) : zeros(states, dtype)};
  if (bias) inputs.push_back(astype(*bias, dtype));
  if (mask) inputs.push_back(fitted(*mask, dims(x.shape(), 0, 2), bool_));
  if (lengths) {
    require_integers(kName, "The lengths", lengths->dtype());
    // A wider integer could wrap around.
    const bool is_wide = lengths->dtype() != int32 && size_of(lengths->dtype()) >= 4;
    const array within =
        is_wide ? clip(*lengths, scalar_like(0, *lengths), scalar_like(INT32_MAX, *lengths))
                : *lengths;
    inputs.push_back(fitted(within, {x.shape(0)}, int32));
  }
  return apply_or_compose(kName, op::kCausalConv, std::move(inputs),
                          Params::of(op::CausalConvParams{bias.has_value(), mask.has_value(),
                                                          lengths.has_value(), silu}));
}

}  // namespace brazen::fast
