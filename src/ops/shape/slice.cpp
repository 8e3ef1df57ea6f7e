#include <algorithm>

#include "brazen/creation.h"
#include "brazen/elementwise.h"
#include "brazen/shape.h"
#include "core/ops/shape.h"
#include "core/system/system.h"
#include "ops/indexing/partial_reads.h"
#include "ops/rules.h"

namespace brazen {
namespace {

/// A slice as its op's parameters and its shape.
struct Region {
  Params params;
  Shape shape;
  bool is_whole = true;
};

Region region_of(std::string_view op, const Shape& whole, const Shape& starts, const Shape& stops,
                 const Shape& steps) {
  const size_t ndim = whole.size();
  if (starts.size() != ndim || stops.size() != ndim || (!steps.empty() && steps.size() != ndim)) {
    fail(op, "Shape ", whole, " needs ", ndim, " starts, stops and steps, but they are ", starts,
         ", ", stops, " and ", steps, ".");
  }
  Region region;
  region.params.words.reserve(2 * ndim);
  for (size_t axis = 0; axis < ndim; ++axis) {
    const int64_t length = whole[axis];
    const int64_t step = steps.empty() ? 1 : std::max(steps[axis], -INT64_MAX);
    if (step == 0) fail(op, "The step on axis ", axis, " is zero.");
    const auto place = [&](int64_t i) {
      return std::clamp<int64_t>(i < 0 ? i + length : i, step > 0 ? 0 : -1, length - (step < 0));
    };
    const int64_t start = place(starts[axis]);
    const int64_t span = step > 0 ? place(stops[axis]) - start : start - place(stops[axis]);
    const int64_t count = span > 0 ? (span - 1) / std::abs(step) + 1 : 0;
    region.shape.push_back(count);
    region.params.words.push_back(count > 0 ? start : 0);
    region.params.words.push_back(count > 1 ? step : 1);
    region.is_whole &= count == length && (step > 0 || count <= 1);
  }
  return region;
}

/// Fails unless the parameters pick a part of this shape from the first input.
void require_inside(const Inference& in, const Shape& part) {
  const Shape& whole = in.shape(0);
  const auto& words = in.params.words;
  bool inside = part.size() == whole.size() && words.size() == 2 * whole.size();
  for (size_t axis = 0; inside && axis < whole.size(); ++axis) {
    const int64_t start = words[2 * axis], step = words[2 * axis + 1];
    const __int128_t last = start + static_cast<__int128_t>(step) * (part[axis] - 1);
    inside = step != 0 && (part[axis] == 0 ||
                           (start >= 0 && start < whole[axis] && last >= 0 && last < whole[axis]));
  }
  if (!inside) {
    fail(in.name, "The starts and steps ", words, " do not pick shape ", part, " from shape ",
         whole, ".");
  }
}

Specs slice_infer(const Inference& in) {
  require_inside(in, in.requested.shape);
  return {in.requested.shape, in.dtype(0)};
}

Specs slice_update_infer(const Inference& in) {
  require_dtype(in, 1, 2, in.dtype(0));
  require_inside(in, in.shape(1));
  return like_first_input(in);
}

array read(const array& a, Params params, const Shape& shape) {
  return apply_op("slice", op::kSlice, {a}, std::move(params), {shape});
}

array write(const array& a, const array& update, Params params) {
  return apply_op("slice_update", op::kSliceUpdate, {a, update}, std::move(params));
}

Params with_batch_axis(const Params& params) {
  return Params::list_of(join({0, 1}, params.list()));
}

Derivatives slice_vjp(const Call& call, std::span<const array> cotangents, const InputMask&) {
  return {write(zeros_like(call.inputs[0]), cotangents[0], call.params)};
}

Arrays slice_vmap(const Call& call, const Batch& batch) {
  return {read(batch.inputs[0], with_batch_axis(call.params),
               join({batch.size}, call.output().shape()))};
}

Derivatives slice_update_vjp(const Call& call, std::span<const array> cotangents,
                             const InputMask& wanted) {
  const array& update = call.inputs[1];
  Derivatives result(2);
  array rest = cotangents[0];
  if (wanted[1]) {
    array part = read(rest, call.params, update.shape());
    // With the part copied out first, the rest is cleared in place. Else n writes cost n arrays.
    if (wanted[0]) {
      part = contiguous(part);
      rest = depends({rest}, {part})[0];
    }
    result[1] = std::move(part);
  }
  if (wanted[0]) {
    result[0] = write(rest, broadcast_to(scalar_like(0, update), update.shape()), call.params);
  }
  return result;
}

Arrays slice_update_vmap(const Call& call, const Batch& batch) {
  return {write(batch.full(0), batch.full(1), with_batch_axis(call.params))};
}

const RegisterRules kRules[] = {
    {op::kSlice,
     {.infer = slice_infer,
      .vjp = slice_vjp,
      .vmap = slice_vmap,
      .linear_inputs = 1,
      .fixes_lengths = true}},
    {op::kSliceUpdate,
     {.infer = slice_update_infer,
      .arity = {2},
      .vjp = slice_update_vjp,
      .vmap = slice_update_vmap,
      .linear_inputs = kAllInputs,
      .fixes_lengths = true}},
};

}  // namespace

array add_slice_vjp(const Call& call, const array& cotangent, const array& total) {
  return write(total, add(read(total, call.params, cotangent.shape()), cotangent), call.params);
}

array slice(const array& a, const Shape& starts, const Shape& stops, const Shape& steps) {
  Region region = region_of("slice", a.shape(), starts, stops, steps);
  if (region.is_whole) return a;
  return apply_op("slice", op::kSlice, {a}, std::move(region.params), {std::move(region.shape)});
}

array slice_axis(const array& a, int axis, int64_t start, int64_t stop, int64_t step) {
  axis = normalize_axis("slice", axis, a.ndim());
  Shape starts(a.ndim(), 0);
  Shape stops = a.shape();
  Shape steps(a.ndim(), 1);
  starts[axis] = start;
  stops[axis] = stop;
  steps[axis] = step;
  return slice(a, starts, stops, steps);
}

array slice_update(const array& a, const array& update, const Shape& starts, const Shape& stops,
                   const Shape& steps) {
  const Region region = region_of("slice_update", a.shape(), starts, stops, steps);
  if (!broadcasts_to(update.shape(), region.shape)) {
    fail("slice_update", "Cannot write shape ", update.shape(), " to a slice of shape ",
         region.shape, ".");
  }
  if (product(region.shape) == 0) return a;
  if (region.is_whole) {
    return update.shape() == a.shape() ? astype(update, a.dtype()) : full_like(a, update);
  }
  return write(a, broadcast_to(astype(update, a.dtype()), region.shape), region.params);
}

array flip(const array& a, const AxisSet& axes) {
  Shape starts(a.ndim(), 0);
  Shape stops = a.shape();
  Shape steps(a.ndim(), 1);
  // An axis that is named twice is flipped once, as in MLX.
  for (const int named : axes.listed ? *axes.listed : normalize_axes("flip", axes, a.ndim())) {
    const int axis = normalize_axis("flip", named, a.ndim());
    starts[axis] = steps[axis] = -1;
    stops[axis] = -a.shape(axis) - 1;
  }
  return slice(a, starts, stops, steps);
}

Arrays split_at(const array& a, const Shape& indices, int axis) {
  axis = normalize_axis("split", axis, a.ndim());
  Arrays parts;
  parts.reserve(indices.size() + 1);
  int64_t start = 0;
  for (const int64_t stop : indices)
    parts.push_back(slice_axis(a, axis, std::exchange(start, stop), stop));
  parts.push_back(slice_axis(a, axis, start, a.shape(axis)));
  return parts;
}

Arrays split(const array& a, int64_t sections, int axis) {
  const int64_t length = a.shape(normalize_axis("split", axis, a.ndim()));
  // An empty axis divides by anything, and the list must still fit in memory.
  constexpr int64_t kMaxEmptyParts = 1 << 20;
  if (length == 0 && sections > kMaxEmptyParts) {
    fail("split", "An empty axis can be cut into at most ", kMaxEmptyParts, " parts, not ",
         sections, ".");
  }
  if (sections <= 0 || length % sections != 0) {
    fail("split", "Cannot cut axis ", axis, " of shape ", a.shape(), " into ", sections,
         " equal parts.");
  }
  require_room_for_nodes("split", sections);
  Shape indices;
  for (int64_t i = 1; i < sections; ++i) indices.push_back(i * (length / sections));
  return split_at(a, indices, axis);
}

Arrays unstack(const array& a, int axis) {
  const int64_t length = a.shape(normalize_axis("unstack", axis, a.ndim()));
  require_room_for_nodes("unstack", length);
  Arrays parts;
  parts.reserve(length);
  for (int64_t i = 0; i < length; ++i)
    parts.push_back(squeeze(slice_axis(a, axis, i, i + 1), axis));
  return parts;
}

}  // namespace brazen
