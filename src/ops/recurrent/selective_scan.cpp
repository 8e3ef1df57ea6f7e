#include "brazen/creation.h"
#include "brazen/recurrent.h"
#include "brazen/reduce.h"
#include "core/ops/recurrent.h"
#include "ops/recurrent/shared.h"

namespace brazen::fast {
namespace {

constexpr std::string_view kName = "selective_scan";
constexpr int kX = 0, kStep = 1, kB = 2, kC = 3, kRate = 4, kSkip = 5, kState = 6, kInputs = 7;

Shape state_shape(std::string_view name, const Shape& x, const Shape& b) {
  if (x.size() != 3 || b.size() != 3 || x[0] != b[0] || x[1] != b[1]) {
    fail(name, "Expected x of shape (B, T, C) and b of shape (B, T, N), but got ", x, " and ", b,
         ".");
  }
  return {x[0], x[2], b[2]};
}

Specs scan_infer(const Inference& in) {
  const Dtype dtype = in.dtype(kX);
  require_narrow_float(in.name, "The inputs", dtype);
  require_dtype(in, kStep, kRate, dtype);
  const Shape state = state_shape(in.name, in.shape(kX), in.shape(kB));
  require_shape(in, "step", kStep, in.shape(kX));
  require_shape(in, "c", kC, in.shape(kB));
  require_input(in, "rate", kRate, dims(state, 1), float32);
  require_input(in, "skip", kSkip, {state[1]}, float32);
  require_input(in, "a state", kState, state, float32);
  return {in.spec(kX), in.spec(kState)};
}

Specs scan_backward_infer(const Inference& in) {
  const Specs results = scan_infer(in);
  for (int i = 0; i < 2; ++i) require_spec(in, kInputs + i, results[i].shape, results[i].dtype);
  const Spec mixing{in.shape(kB), float32};
  return {results[0], results[0], mixing, mixing, results[1], results[1]};
}

/// The scan, unrolled over time. The rate may have one for each sequence.
Arrays scan_composite(const Call& /*call*/, const Arrays& inputs) {
  const array& x = inputs[kX];
  array state = inputs[kState];
  if (x.shape(1) == 0) return {x, state};
  const Arrays xs = steps_of(x, 3), steps = steps_of(inputs[kStep], 3);
  const Arrays bs = steps_of(inputs[kB], 2), cs = steps_of(inputs[kC], 2);
  Arrays outputs;
  for (size_t t = 0; t < xs.size(); ++t) {
    state = state * exp(steps[t] * inputs[kRate]) + steps[t] * xs[t] * bs[t];
    outputs.push_back(sum(state * cs[t], -1));
  }
  return {astype(stack(outputs, 1) + inputs[kSkip] * x, x.dtype()), state};
}

Arrays scan_backward_composite(const Call& call, const Arrays& inputs) {
  const auto forward = [&](const Arrays& given) {
    return scan_composite(
        call, {given[0], given[1], given[2], given[3], given[4], inputs[kSkip], given[5]});
  };
  return vjp(forward,
             {inputs[kX], inputs[kStep], widened(inputs[kB]), widened(inputs[kC]),
              broadcast_to(inputs[kRate], inputs[kState].shape()), inputs[kState]},
             {inputs[kInputs], inputs[kInputs + 1]})
      .second;
}

Derivatives scan_vjp(const Call& call, std::span<const array> cotangents,
                     const InputMask& /*wanted*/) {
  Inputs operands(call.inputs.begin(), call.inputs.end());
  operands.push_back(cotangents[0]);
  operands.push_back(cotangents[1]);
  const Arrays found = apply_tuple(kName, op::kSelectiveScanBackward, std::move(operands));
  const array skip = widened(cotangents[0]) * call.inputs[kX];
  return {found[0], found[1], found[2], found[3], found[4], skip, found[5]};
}

const RegisterRules kSelectiveScan(op::kSelectiveScan, {.infer = scan_infer,
                                                        .arity = {kInputs},
                                                        .vjp = scan_vjp,
                                                        .composite = scan_composite});
const RegisterRules kSelectiveScanBackward(op::kSelectiveScanBackward,
                                           {.infer = scan_backward_infer,
                                            .arity = {kInputs + 2},
                                            .composite = scan_backward_composite});

}  // namespace

Arrays selective_scan(const array& x, const array& step, const array& b, const array& c,
                      const array& rate, const array& skip, const OptionalArray& state) {
  const Dtype dtype = at_least_float(
      promote_types(promote_types(x.dtype(), step.dtype()), promote_types(b.dtype(), c.dtype())));
  require_floating(kName, "The inputs", dtype);
  const Dtype wide = dtype == float64 ? float64 : float32;
  const Shape states = state_shape(kName, x.shape(), b.shape());
  return apply_or_compose(kName, op::kSelectiveScan,
                          {astype(x, dtype), astype(step, dtype), astype(b, dtype),
                           astype(c, dtype), astype(rate, wide), astype(skip, wide),
                           state ? fitted(*state, states, wide) : zeros(states, wide)});
}

}  // namespace brazen::fast
