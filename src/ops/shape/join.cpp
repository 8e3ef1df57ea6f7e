// Ops that build a larger array out of copies.

#include <algorithm>

#include "brazen/creation.h"
#include "brazen/elementwise.h"
#include "brazen/indexing.h"
#include "brazen/shape.h"
#include "core/ops/shape.h"
#include "ops/rules.h"

namespace brazen {
namespace {

int axis_of(const Params& params) {
  return static_cast<int>(params.as<op::ConcatenateParams>().axis);
}

Specs concatenate_infer(const Inference& in) {
  const int axis = require_axis(in, in.params.as<op::ConcatenateParams>().axis);
  require_dtype(in, 1, in.count(), in.dtype(0));
  Shape shape = in.shape(0);
  for (int i = 1; i < in.count(); ++i) {
    Shape other = in.shape(i);
    const int64_t length =
        other.size() == shape.size() ? std::exchange(other[axis], shape[axis]) : 0;
    if (other != shape) {
      fail(in.name, "Shapes ", in.shape(0), " and ", in.shape(i), " must agree on every axis but ",
           axis, ".");
    }
    shape[axis] += length;
    checked_size(in.name, shape);
  }
  return {shape, in.dtype(0)};
}

Derivatives concatenate_vjp(const Call& call, std::span<const array> cotangents,
                            const InputMask& wanted) {
  const int axis = axis_of(call.params);
  Derivatives result(call.inputs.size());
  int64_t start = 0;
  for (size_t i = 0; i < result.size(); ++i) {
    const int64_t stop = start + call.inputs[i].shape(axis);
    if (wanted[i]) result[i] = slice_axis(cotangents[0], axis, start, stop);
    start = stop;
  }
  return result;
}

Arrays concatenate_vmap(const Call& call, const Batch& batch) {
  Arrays parts;
  for (int i = 0; i < std::ssize(batch.inputs); ++i) parts.push_back(batch.full(i));
  return {concatenate(parts, axis_of(call.params) + 1)};
}

const RegisterRules kConcatenate(op::kConcatenate, {.infer = concatenate_infer,
                                                    .arity = {1, kVariadic},
                                                    .vjp = concatenate_vjp,
                                                    .vmap = concatenate_vmap,

                                                    .linear_inputs = kAllInputs});

/// Repeats the whole of an axis (`outside`), or each of its elements.
array repeat_axis(std::string_view op, const array& a, int axis, int64_t times, bool outside) {
  if (times < 0) fail(op, "Cannot repeat ", times, " times.");
  if (times == 1) return a;
  const int added = outside ? axis : axis + 1;
  Shape shape = a.shape();
  shape.insert(shape.begin() + added, times);
  return flatten(broadcast_to(expand_dims(a, added), shape), axis, axis + 1);
}

/// For each place on a padded axis, the element that it copies.
array padding_sources(int64_t length, int64_t before, int64_t after, PadMode mode) {
  const array places = arange_int(-before, length + after, 1, int64);
  if (mode == PadMode::edge || length == 1) {
    return clip(places, array(int64_t{0}), array(length - 1));
  }
  // The pattern runs out and back. A symmetric one shows each end twice.
  const int64_t doubled = mode == PadMode::symmetric ? 1 : 0;
  const int64_t period = 2 * (length - 1 + doubled);
  const array phase = places % period;
  return minimum(phase, (period - doubled) - phase);
}

}  // namespace

array concatenate(const Arrays& arrays, int axis) {
  if (arrays.empty()) fail("concatenate", "There are no arrays to join.");
  axis = normalize_axis("concatenate", axis, arrays[0].ndim());
  if (arrays.size() == 1) return arrays[0];
  Dtype dtype = bool_;
  for (const array& a : arrays) dtype = promote_types(dtype, a.dtype());
  Inputs inputs;
  for (const array& a : arrays) inputs.push_back(astype(a, dtype));
  return apply_op("concatenate", op::kConcatenate, std::move(inputs),
                  Params::of(op::ConcatenateParams{axis}));
}

array stack(const Arrays& arrays, int axis) {
  if (arrays.empty()) fail("stack", "There are no arrays to stack.");
  for (const array& a : arrays) {
    if (free_shape(a) != free_shape(arrays[0])) {
      fail("stack", "Shapes ", arrays[0].shape(), " and ", a.shape(), " differ.");
    }
  }
  axis = normalize_axis("stack", axis, arrays[0].ndim() + 1);
  Arrays parts;
  parts.reserve(arrays.size());
  for (const array& a : arrays) parts.push_back(expand_dims(a, axis));
  return concatenate(parts, axis);
}

array repeat(const array& a, int64_t repeats, std::optional<int> axis) {
  if (!axis) return repeat(flatten(a), repeats, 0);
  return repeat_axis("repeat", a, normalize_axis("repeat", *axis, a.ndim()), repeats, false);
}

array tile(const array& a, const Shape& repeats) {
  const auto count = static_cast<int>(repeats.size());
  array result = a;
  while (result.ndim() < count) result = expand_dims(result, 0);
  for (int i = count; i-- > 0;) {
    result = repeat_axis("tile", result, result.ndim() - count + i, repeats[i], true);
  }
  return result;
}

array roll(const array& a, const Shape& shifts, const AxisSet& axes) {
  if (!axes.listed) return reshape(roll(flatten(a), shifts, 0), a.shape());
  const Axes listed =
      axes.listed->size() == 1 ? Axes(shifts.size(), axes.listed->front()) : *axes.listed;
  if (shifts.size() != 1 && shifts.size() != listed.size()) {
    fail("roll", "The shifts ", shifts, " do not match the axes ", listed, ".");
  }
  array result = a;
  for (size_t i = 0; i < listed.size(); ++i) {
    const int axis = normalize_axis("roll", listed[i], a.ndim());
    const int64_t length = a.shape(axis);
    const int64_t shift = length == 0 ? 0 : shifts[shifts.size() == 1 ? 0 : i] % length;
    if (shift == 0) continue;
    const Arrays parts = split_at(result, {-shift}, axis);
    result = concatenate({parts[1], parts[0]}, axis);
  }
  return result;
}

array pad(const array& a, const Shape& before, const Shape& after, PadMode mode,
          const OptionalArray& value) {
  if (std::ssize(before) != a.ndim() || std::ssize(after) != a.ndim()) {
    fail("pad", "Shape ", a.shape(), " needs widths for ", a.ndim(), " axes, but they are ", before,
         " and ", after, ".");
  }
  Shape shape = a.shape();
  Shape stops = a.shape();
  for (int axis = 0; axis < a.ndim(); ++axis) {
    if (before[axis] < 0 || after[axis] < 0) {
      fail("pad", "The widths ", before, " and ", after, " must not be negative.");
    }
    if (__builtin_add_overflow(shape[axis], before[axis], &stops[axis]) ||
        __builtin_add_overflow(stops[axis], after[axis], &shape[axis])) {
      fail<std::overflow_error>("pad", "The widths ", before, " and ", after, " are too large.");
    }
  }
  if (mode == PadMode::constant) {
    return slice_update(full(shape, value.value_or(scalar_like(0, a)), a.dtype()), a, before,
                        stops);
  }
  array result = a;
  for (int axis = 0; axis < a.ndim(); ++axis) {
    if (shape[axis] == a.shape(axis)) continue;
    if (a.shape(axis) == 0) fail("pad", "Axis ", axis, " is empty, so only a constant can pad it.");
    result = take(result, padding_sources(a.shape(axis), before[axis], after[axis], mode), axis);
  }
  return result;
}

}  // namespace brazen
