#pragma once

// What the builders and rules of the recurrent ops share.

#include "brazen/shape.h"
#include "brazen/transforms.h"
#include "ops/fast/precision.h"
#include "ops/rules.h"

namespace brazen::fast {

/// Fails, naming the input, unless it has this shape.
inline void require_shape(const Inference& in, std::string_view what, int input,
                          const Shape& shape) {
  if (in.shape(input) != shape) {
    fail(in.name, "Expected ", what, " of shape ", shape, ", but got ", in.shape(input), ".");
  }
}

inline void require_input(const Inference& in, std::string_view what, int input, const Shape& shape,
                          Dtype dtype) {
  require_shape(in, what, input, shape);
  require_dtype(in, input, input + 1, dtype);
}

/// `a` as `dtype`, with its axes of length 1 broadcast to `shape`. If it does not fit, the op's
/// rule will say so.
inline array fitted(const array& a, const Shape& shape, Dtype dtype) {
  const array converted = astype(a, dtype);
  const bool fits = a.ndim() == std::ssize(shape) && broadcasts_to(a.shape(), shape);
  return fits ? broadcast_to(converted, shape) : converted;
}

/// Each step's part of an array whose second axis is time, with axes of length 1 at `added`.
inline Arrays steps_of(const array& a, const AxisSet& added) {
  return unstack(expand_dims(widened(a), added), 1);
}

/// Applies the op, or for float64 data its composite.
inline Arrays apply_or_compose(std::string_view name, const Op& op, Inputs&& inputs,
                               Params&& params = {}) {
  if (inputs[0].dtype() != float64) {
    return apply_tuple(name, op, std::move(inputs), std::move(params));
  }
  check_as_float32(name, op, inputs, params);
  return op.rules->composite({op, params, inputs, {}}, Arrays(inputs.begin(), inputs.end()));
}

}  // namespace brazen::fast
