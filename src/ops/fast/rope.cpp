#include "brazen/creation.h"
#include "brazen/fast.h"
#include "brazen/shape.h"
#include "core/ops/fast.h"
#include "ops/fast/precision.h"
#include "ops/rules.h"

namespace brazen::fast {
namespace {

Shape rope_shape(const Params& params, std::span<const array> inputs) {
  const int64_t turned = params.as<op::RopeParams>().dims;
  const Shape& shape = free_shape(inputs[0]);
  if (shape.size() < 3) fail("rope", "The input needs at least 3 axes, but has shape ", shape, ".");
  if (turned <= 0 || turned % 2 != 0 || turned > shape.back()) {
    fail("rope", "dims must be even, positive and at most the ", shape.back(), " features, but is ",
         turned, ".");
  }
  const Shape& offsets = free_shape(inputs[1]);
  if (offsets.size() > 1 || (product(offsets) != 1 && offsets[0] != shape[0])) {
    fail("rope", "Expected one offset, or one for each of the batch's ", shape[0],
         " entries, but got shape ", offsets, ".");
  }
  if (inputs.size() > 2 && !(free_shape(inputs[2]) == Shape{turned / 2})) {
    fail("rope", "freqs must have shape (", turned / 2, ",), but has ", free_shape(inputs[2]), ".");
  }
  return shape;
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
    result[0] = make_node(op::kRope, cotangent.shape(), cotangent.dtype(), std::move(inputs),
                          Params::of(inverse));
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

const RegisterRules kRope(op::kRope,
                          {.vjp = rope_vjp, .composite = rope_composite, .shape = rope_shape});

}  // namespace

array rope(const array& a, int dims, bool traditional, std::optional<float> base, float scale,
           const array& offset, const OptionalArray& freqs) {
  require_floating("rope", a.dtype());
  if (base.has_value() == freqs.has_value()) fail("rope", "Give exactly one of base and freqs.");
  if (!is_integer(offset.dtype())) {
    fail("rope", "The offset must be an integer, but has dtype ", offset.dtype(), ".");
  }
  const op::RopeParams params{dims, traditional, base.value_or(1), scale};
  Inputs inputs{a, offset};
  if (freqs) inputs.push_back(astype(*freqs, a.dtype() == float64 ? float64 : float32));
  Params words = Params::of(params);
  Shape shape = rope_shape(words, inputs);
  if (a.dtype() == float64) return composed_rope(params, inputs);
  return make_node(op::kRope, std::move(shape), a.dtype(), std::move(inputs), std::move(words));
}

array rope(const array& a, int dims, bool traditional, std::optional<float> base, float scale,
           int offset, const OptionalArray& freqs) {
  return rope(a, dims, traditional, base, scale, array(offset), freqs);
}

}  // namespace brazen::fast
