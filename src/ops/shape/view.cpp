// Views that reorder, repeat or reinterpret an array's memory.

#include <algorithm>
#include <numeric>

#include "brazen/creation.h"
#include "brazen/elementwise.h"
#include "brazen/indexing.h"
#include "brazen/shape.h"
#include "core/ops/graph.h"
#include "core/ops/shape.h"
#include "ops/rules.h"

namespace brazen {
namespace {

Axes in_order(int ndim) {
  Axes axes(ndim);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Specs transpose_infer(const Inference& in) {
  const auto& order = in.params.words;
  if (std::ssize(order) != in.ndim(0)) {
    fail(in.name, "The axes ", order, " do not cover an array with ", in.ndim(0), " dimensions.");
  }
  static_assert(kMaxDims <= 64);
  uint64_t seen = 0;
  Specs results({}, in.dtype(0));
  for (const int64_t axis : order) {
    const uint64_t bit = uint64_t{1} << require_axis(in, axis);
    if ((seen & bit) != 0) fail(in.name, "An axis is repeated in ", order, ".");
    seen |= bit;
    results[0].shape.push_back(in.shape(0)[axis]);
  }
  return results;
}

Specs broadcast_infer(const Inference& in) {
  const Shape& shape = in.requested.shape;
  if (!broadcasts_to(in.shape(0), shape)) {
    fail(in.name, "Cannot broadcast shape ", in.shape(0), " to shape ", shape, ".");
  }
  checked_size(in.name, shape);
  return {shape, in.dtype(0)};
}

Specs as_strided_infer(const Inference& in) {
  const Shape& shape = in.requested.shape;
  const Strides strides = in.params.list_after<op::AsStridedParams>();
  const int64_t offset = in.params.as<op::AsStridedParams>().offset;
  checked_size(in.name, shape);
  if (!stays_inside(shape, strides, offset, product(in.shape(0)))) {
    fail(in.name, "Shape ", shape, " with strides ", strides, " at offset ", offset,
         " does not lie within ", product(in.shape(0)), " elements.");
  }
  return {shape, in.dtype(0)};
}

Specs view_infer(const Inference& in) {
  const Dtype from = in.dtype(0), to = in.requested.dtype;
  Shape shape = in.shape(0);
  if (size_of(from) != size_of(to)) {
    if (shape.empty() || shape.back() * size_of(from) % size_of(to) != 0) {
      fail(in.name, "The last axis of ", from, " shape ", shape, " is not a whole number of ", to,
           " elements.");
    }
    shape.back() = shape.back() * size_of(from) / size_of(to);
  }
  return {shape, to};
}

Specs contiguous_infer(const Inference& in) {
  in.params.as<op::ContiguousParams>();
  return like_first_input(in);
}

Derivatives transpose_vjp(const Call& call, std::span<const array> cotangents, const InputMask&) {
  Axes inverse(call.params.words.size());
  for (int axis = 0; axis < std::ssize(inverse); ++axis) inverse[call.params.words[axis]] = axis;
  return {transpose(cotangents[0], inverse)};
}

Arrays transpose_vmap(const Call& call, const Batch& batch) {
  Axes order = {0};
  for (const int64_t axis : call.params.words) order.push_back(static_cast<int>(axis) + 1);
  return {transpose(batch.inputs[0], order)};
}

Arrays broadcast_vmap(const Call& call, const Batch& batch) {
  const Shape& shape = call.output().shape();
  return {broadcast_to(batch.aligned(0, call.output().ndim()), join({batch.size}, shape))};
}

/// Elements may be viewed several times, so each cotangent is added to the place it was read from.
Derivatives as_strided_vjp(const Call& call, std::span<const array> cotangents, const InputMask&) {
  const array& input = call.inputs[0];
  const array places = as_strided(arange(input.size(), int64), call.output().shape(),
                                  call.params.list_after<op::AsStridedParams>(),
                                  call.params.as<op::AsStridedParams>().offset);
  const array sums =
      index_update(zeros({input.size()}, input.dtype()), {places}, cotangents[0], ScatterMode::add);
  return {reshape(sums, input.shape())};
}

Arrays as_strided_vmap(const Call& call, const Batch& batch) {
  return {as_strided(batch.inputs[0], join({batch.size}, call.output().shape()),
                     join({call.inputs[0].size()}, call.params.list_after<op::AsStridedParams>()),
                     call.params.as<op::AsStridedParams>().offset)};
}

/// For ops whose output is their first input.
Derivatives pass_back(const Call& call, std::span<const array> cotangents, const InputMask&) {
  Derivatives result(call.inputs.size());
  result[0] = cotangents[0];
  return result;
}
Derivatives pass_forward(const Call&, const Derivatives& tangents) { return {tangents[0]}; }
Arrays pass_batch(const Call& call, const Batch& batch) {
  Inputs inputs = batch.inputs;
  inputs[0] = batch.full(0);
  return {call.reapply(std::move(inputs))};
}

/// Reading bits has no derivative, except between a complex number and its two float32 parts.
bool views_parts(const Call& call) {
  const auto [narrow, wide] = std::minmax({call.inputs[0].dtype(), call.output().dtype()});
  return narrow == float32 && wide == complex64;
}
/// Integers have no derivative anyway, but a silent zero between two float types would mislead.
bool view_is_differentiated(const Call& call) {
  if (views_parts(call)) return true;
  const Dtype from = call.inputs[0].dtype();
  const Dtype to = call.output().dtype();
  if (is_inexact(from) && is_inexact(to)) {
    fail("view", "Reading the bits of ", from, " as ", to, " has no derivative.");
  }
  return false;
}
Derivatives view_vjp(const Call& call, std::span<const array> cotangents, const InputMask&) {
  if (!view_is_differentiated(call)) return {std::nullopt};
  return {view(cotangents[0], call.inputs[0].dtype())};
}
Derivatives view_jvp(const Call& call, const Derivatives& tangents) {
  if (!view_is_differentiated(call)) return {std::nullopt};
  return {view(*tangents[0], call.output().dtype())};
}

const RegisterRules kRules[] = {
    {op::kTranspose,
     {.infer = transpose_infer, .vjp = transpose_vjp, .vmap = transpose_vmap, .linear_inputs = 1}},
    {op::kBroadcast,
     {.infer = broadcast_infer,
      .vjp = pass_back,
      .jvp = pass_forward,
      .vmap = broadcast_vmap,
      .fixes_lengths = true}},
    {op::kAsStrided,
     {.infer = as_strided_infer,
      .vjp = as_strided_vjp,
      .vmap = as_strided_vmap,
      .linear_inputs = 1,
      .fixes_lengths = true}},
    {op::kView, {.infer = view_infer, .vjp = view_vjp, .jvp = view_jvp, .vmap = leading_axes_vmap}},
    {op::kIdentity,
     {.infer = like_first_input,
      .arity = {1, kVariadic},
      .vjp = pass_back,
      .jvp = pass_forward,
      .vmap = pass_batch}},
    {op::kContiguous,
     {.infer = contiguous_infer, .vjp = pass_back, .jvp = pass_forward, .vmap = pass_batch}},
    {op::kStopGradient, {.infer = like_first_input, .vmap = pass_batch, .zero_derivative = true}},
};

}  // namespace

array transpose(const array& a, const AxisSet& axes) {
  const int ndim = a.ndim();
  Params params;
  auto& order = params.words;
  if (!axes.listed) {
    for (int axis = ndim; axis-- > 0;) order.push_back(axis);
  } else if (std::ssize(*axes.listed) != ndim) {
    // The rule's error shows them as they were given.
    order.append(axes.listed->begin(), axes.listed->end());
  } else {
    for (const int axis : *axes.listed) order.push_back(normalize_axis("transpose", axis, ndim));
  }
  bool keeps_order = std::ssize(order) == ndim;
  for (int axis = 0; keeps_order && axis < ndim; ++axis) keeps_order = order[axis] == axis;
  if (keeps_order) return a;
  return apply_op("transpose", op::kTranspose, {a}, std::move(params));
}

array swapaxes(const array& a, int axis1, int axis2) {
  Axes order = in_order(a.ndim());
  std::swap(order[normalize_axis("swapaxes", axis1, a.ndim())],
            order[normalize_axis("swapaxes", axis2, a.ndim())]);
  return transpose(a, order);
}

array moveaxis(const array& a, int source, int destination) {
  source = normalize_axis("moveaxis", source, a.ndim());
  destination = normalize_axis("moveaxis", destination, a.ndim());
  Axes order = in_order(a.ndim());
  order.erase(order.begin() + source);
  order.insert(order.begin() + destination, source);
  return transpose(a, order);
}

array matrix_transpose(const array& a) {
  if (a.ndim() < 2) fail("matrix_transpose", "The shape ", a.shape(), " has fewer than two axes.");
  return swapaxes(a, -2, -1);
}

array broadcast_to(const array& a, const Shape& shape) {
  if (a.shape() == shape) return a;
  return apply_op("broadcast_to", op::kBroadcast, {a}, {}, {shape});
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  return broadcast_shapes("broadcast_shapes", a, b);
}

Arrays broadcast_arrays(const Arrays& arrays) {
  Shape shape;
  for (const array& a : arrays) shape = broadcast_shapes("broadcast_arrays", shape, a.shape());
  Arrays result;
  result.reserve(arrays.size());
  for (const array& a : arrays) result.push_back(broadcast_to(a, shape));
  return result;
}

array as_strided(const array& a, const Shape& shape, const Strides& strides, int64_t offset) {
  return apply_op("as_strided", op::kAsStrided, {a},
                  Params::of(op::AsStridedParams{offset}, strides), {shape});
}

array view(const array& a, Dtype dtype) {
  if (a.dtype() == dtype) return a;
  return apply_op("view", op::kView, {a}, {}, {{}, dtype});
}

array contiguous(const array& a, bool allow_col_major) {
  return apply_op("contiguous", op::kContiguous, {a},
                  Params::of(op::ContiguousParams{allow_col_major}));
}

array stop_gradient(const array& a) { return apply_op("stop_gradient", op::kStopGradient, {a}); }

Arrays depends(const Arrays& inputs, const Arrays& dependencies) {
  const auto first_of = [](Inputs all) {
    return apply_op("depends", op::kIdentity, std::move(all));
  };
  Inputs awaited(dependencies.begin(), dependencies.end());
  // Through one node, so that the edges are the sum of the two counts and not their product.
  if (inputs.size() > 1 && awaited.size() > 1) {
    awaited.insert(awaited.begin(), array(false));
    awaited = {first_of(awaited)};
  }
  Arrays result;
  result.reserve(inputs.size());
  for (const array& a : inputs) {
    Inputs all = {a};
    all.append(awaited.begin(), awaited.end());
    result.push_back(first_of(std::move(all)));
  }
  return result;
}

}  // namespace brazen
