#include "brazen/creation.h"
#include "brazen/fast.h"
#include "brazen/shape.h"
#include "core/ops/fast.h"
#include "ops/fast/precision.h"
#include "ops/rules.h"

namespace brazen::fast {
namespace {

Specs rope_infer(const Inference& in) {
  const int64_t turned = in.params.as<op::RopeParams>().dims;
  require_narrow_float(in.name, "The input", in.dtype(0));
  if (!is_integer(in.dtype(1))) {
    fail(in.name, "The offset must be an integer, but has dtype ", in.dtype(1), ".");
  }
  const Shape& shape = in.shape(0);
  if (shape.size() < 3)
    fail(in.name, "The input needs at least 3 axes, but has shape ", shape, ".");
  if (turned <= 0 || turned % 2 != 0 || turned > shape.back()) {
    fail(in.name, "dims must be even, positive and at most the ", shape.back(),
         " features, but is ", turned, ".");
  }
  const Shape& offsets = in.shape(1);
  if (offsets.size() > 1 || (product(offsets) != 1 && offsets[0] != shape[0])) {
    fail(in.name, "Expected one offset, or one for each of the batch's ", shape[0],
         " entries, but got shape ", offsets, ".");
  }
  if (in.count() > 2) {
    require_dtype(in, 2, 3, float32);
    if (in.shape(2) != Shape{turned / 2}) {
      fail(in.name, "freqs must have shape (", turned / 2, ",), but has ", in.shape(2), ".");
    }
  }
  return like_first_input(in);
}

/// The angle of each pair, in float64 since float32 would blur late positions.
array angles_of(const op::RopeParams& params, std::span<const array> inputs) {
  const array& x = inputs[0];
  Shape per_entry(x.ndim(), 1);
  per_entry[0] = inputs[1].size();
  const array positions =
      reshape(astype(inputs[1], float64), per_entry) + expand_dims(arange(x.shape(-2), float64), 1);
  const int64_t pairs = params.dims / 2;
  const array periods = inputs.size() > 2
                            ? astype(inputs[2], float64)
                            : power(array(params.base, float64), arange(pairs, float64) / pairs);
  return positions * params.scale / periods;
}

/// The first and the second feature of every pair.
std::pair<array, array> pairs_of(const op::RopeParams& params, const array& x) {
  const array wide = widened(x);
  if (params.traditional != 0) {
    return {slice_axis(wide, -1, 0, params.dims, 2), slice_axis(wide, -1, 1, params.dims, 2)};
  }
  const int64_t half = params.dims / 2;
  return {slice_axis(wide, -1, 0, half), slice_axis(wide, -1, half, params.dims)};
}

array composed_rope(const op::RopeParams& params, std::span<const array> inputs) {
  const array& x = inputs[0];
  const auto [first, second] = pairs_of(params, x);
  const array angles = angles_of(params, inputs);
  const array cosines = astype(cos(angles), first.dtype());
  const array sines = astype(sin(angles), first.dtype());
  const array turned = stack({first * cosines - second * sines, second * cosines + first * sines},
                             params.traditional != 0 ? -1 : -2);
  array result = astype(flatten(turned, -2), x.dtype());
  if (params.dims == x.shape(-1)) return result;
  return concatenate({result, slice_axis(x, -1, params.dims, x.shape(-1))}, -1);
}

Arrays rope_composite(const Call& call, const Arrays& inputs) {
  return {composed_rope(call.params.as<op::RopeParams>(), inputs)};
}

Derivatives rope_vjp(const Call& call, std::span<const array> cotangents, const InputMask& wanted) {
  const auto params = call.params.as<op::RopeParams>();
  const array& cotangent = cotangents[0];
  Derivatives result(call.inputs.size());
  if (wanted[0]) {
    op::RopeParams inverse = params;
    inverse.scale = -params.scale;
    Inputs inputs(call.inputs.begin(), call.inputs.end());
    inputs[0] = cotangent;
    result[0] = apply_op("rope", op::kRope, std::move(inputs), Params::of(inverse));
  }
  if (result.size() > 2 && wanted[2]) {
    // A turning pair moves at right angles to itself, and an angle falls as its period grows.
    const auto [first, second] = pairs_of(params, call.output());
    const auto [first_cotangent, second_cotangent] = pairs_of(params, cotangent);
    result[2] = (first_cotangent * second - second_cotangent * first) *
                astype(angles_of(params, call.inputs) / call.inputs[2], float32);
  }
  return result;
}

const RegisterRules kRope(op::kRope, {.infer = rope_infer,
                                      .arity = {2, 3},
                                      .vjp = rope_vjp,
                                      .composite = rope_composite});

}  // namespace

array rope(const array& a, int dims, bool traditional, std::optional<float> base, float scale,
           const array& offset, const OptionalArray& freqs) {
  if (base.has_value() == freqs.has_value()) fail("rope", "Give exactly one of base and freqs.");
  const op::RopeParams params{dims, traditional, base.value_or(1), scale};
  Inputs inputs{a, offset};
  if (freqs) inputs.push_back(astype(*freqs, a.dtype() == float64 ? float64 : float32));
  if (a.dtype() == float64) {
    check_as_float32("rope", op::kRope, inputs, Params::of(params));
    return composed_rope(params, inputs);
  }
  return apply_op("rope", op::kRope, std::move(inputs), Params::of(params));
}

array rope(const array& a, int dims, bool traditional, std::optional<float> base, float scale,
           int offset, const OptionalArray& freqs) {
  return rope(a, dims, traditional, base, scale, array(offset), freqs);
}

}  // namespace brazen::fast
