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

Shape transposed_shape(const Params& params, std::span<const array> inputs) {
  const Shape& from = free_shape(inputs[0]);
  Shape shape;
  for (const int64_t axis : params.words) {
    shape.push_back(from[normalize_axis("transpose", axis, inputs[0].ndim())]);
  }
  return shape;
}

Derivatives transpose_vjp(const Call& call, std::span<const array> cotangents, const InputMask&) {
  Axes inverse(call.params.words.size());
  for (int axis = 0; axis < std::ssize(inverse); ++axis) {
    inverse[normalize_axis("transpose", call.params.words[axis], call.output().ndim())] = axis;
  }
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
  return {call.reapply(inputs, inputs[0].shape())};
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
Arrays view_vmap(const Call& call, const Batch& batch) {
  return {view(batch.inputs[0], call.output().dtype())};
}

constexpr Rules kPassThrough = {
    .vjp = pass_back, .jvp = pass_forward, .vmap = pass_batch, .shape = shape_of_first_input};

const RegisterRules kRules[] = {
    {op::kTranspose,
     {.vjp = transpose_vjp, .vmap = transpose_vmap, .shape = transposed_shape, .linear_inputs = 1}},
    {op::kBroadcast, {.vjp = pass_back, .jvp = pass_forward, .vmap = broadcast_vmap}},
    {op::kAsStrided, {.vjp = as_strided_vjp, .vmap = as_strided_vmap, .linear_inputs = 1}},
    {op::kView, {.vjp = view_vjp, .jvp = view_jvp, .vmap = view_vmap}},
    {op::kIdentity, kPassThrough},
    {op::kContiguous, kPassThrough},
    {op::kStopGradient,
     {.vmap = pass_batch, .shape = shape_of_first_input, .zero_derivative = true}},
};

}  // namespace

array transpose(const array& a, const AxisSet& axes) {
  Axes order = in_order(a.ndim());
  if (!axes.listed) {
    std::ranges::reverse(order);
  } else if (axes.listed->size() != order.size()) {
    fail("transpose", "The axes ", *axes.listed, " do not cover an array with ", a.ndim(),
         " dimensions.");
  } else {
    normalize_axes("transpose", axes, a.ndim());  // Each must be in range, and appear once.
    std::ranges::transform(*axes.listed, order.begin(),
                           [&](int axis) { return axis < 0 ? axis + a.ndim() : axis; });
  }
  if (std::ranges::is_sorted(order)) return a;
  Params params;
  params.words.append(order.begin(), order.end());
  Shape shape = transposed_shape(params, {&a, 1});
  return make_node(op::kTranspose, std::move(shape), a.dtype(), {a}, std::move(params));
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
  if (!broadcasts_to(a.shape(), shape)) {
    fail("broadcast_to", "Cannot broadcast shape ", a.shape(), " to shape ", shape, ".");
  }
  checked_size("broadcast_to", shape);
  return make_node(op::kBroadcast, shape, a.dtype(), {a});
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
  checked_size("as_strided", shape);
  if (!stays_inside(shape, strides, offset, a.size())) {
    fail("as_strided", "Shape ", shape, " with strides ", strides, " at offset ", offset,
         " does not lie within ", a.size(), " elements.");
  }
  return make_node(op::kAsStrided, shape, a.dtype(), {a},
                   Params::of(op::AsStridedParams{offset}, strides));
}

array view(const array& a, Dtype dtype) {
  if (a.dtype() == dtype) return a;
  Shape shape = a.shape();
  if (a.itemsize() != size_of(dtype)) {
    if (shape.empty() || shape.back() * a.itemsize() % size_of(dtype) != 0) {
      fail("view", "The last axis of ", a.dtype(), " shape ", shape, " is not a whole number of ",
           dtype, " elements.");
    }
    shape.back() = shape.back() * a.itemsize() / size_of(dtype);
  }
  return make_node(op::kView, std::move(shape), dtype, {a});
}

array contiguous(const array& a, bool allow_col_major) {
  return make_node(op::kContiguous, free_shape(a), a.dtype(), {a},
                   Params::of(op::ContiguousParams{allow_col_major}));
}

array stop_gradient(const array& a) {
  return make_node(op::kStopGradient, free_shape(a), a.dtype(), {a});
}

Arrays depends(const Arrays& inputs, const Arrays& dependencies) {
  const auto first_of = [](Inputs all) {
    const array first = all[0];
    return make_node(op::kIdentity, free_shape(first), first.dtype(), std::move(all));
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
