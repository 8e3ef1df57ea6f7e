// Builders and rules of op::kReduce and op::kArgReduce.

#include "ops/reduce/reduce.h"

#include <algorithm>

#include "brazen/elementwise.h"
#include "brazen/indexing.h"
#include "brazen/reduce.h"
#include "brazen/shape.h"
#include "ops/rules.h"

namespace brazen {
namespace {

using op::Combine;
using op::ReduceParams;

Params params_for(const ReduceParams& head, const Axes& axes) {
  return Params::of(head, Shape(axes.begin(), axes.end()));
}

Axes axes_of(const Params& params) {
  const Shape list = params.list_after<ReduceParams>();
  return {list.begin(), list.end()};
}

/// What is left of the input without the axes in the list, which must be its own and sorted.
Shape reduced_shape(const Inference& in) {
  const Shape axes = in.params.list_after<ReduceParams>();
  const bool keepdims = in.params.as<ReduceParams>().keepdims != 0;
  Shape shape;
  size_t found = 0;
  for (int axis = 0; axis < in.ndim(0); ++axis) {
    const bool goes = found < axes.size() && axes[found] == axis;
    found += goes ? 1 : 0;
    if (!goes || keepdims) shape.push_back(goes ? 1 : in.shape(0)[axis]);
  }
  if (found != axes.size()) fail(in.name, axes, " are not sorted axes of shape ", in.shape(0), ".");
  return shape;
}

void require_extremes(std::string_view op, const Shape& shape, const Axes& axes) {
  for (const int axis : axes) {
    if (shape[axis] == 0) {
      fail(op, "Axis ", axis, " of shape ", shape, " is empty, so it has no extreme.");
    }
  }
}

/// How many booleans or narrow integers can be summed in 32 bits, whatever their values.
int64_t safe_count(Dtype dtype) {
  if (dtype == bool_) return INT32_MAX;
  if (is_inexact(dtype) || size_of(dtype) >= 4) return INT64_MAX;
  const int64_t bits = 8 * size_of(dtype);
  return is_unsigned(dtype) ? UINT32_MAX / ((int64_t{1} << bits) - 1) : int64_t{1} << (32 - bits);
}

bool sum_may_overflow(const Shape& shape, Dtype dtype, const Axes& axes) {
  int64_t count = 1;
  for (const int axis : axes) count *= shape[axis];
  return count > safe_count(dtype);
}

Specs reduce_infer(const Inference& in) {
  const Combine combine = in.params.as<ReduceParams>().combine;
  Specs results(reduced_shape(in), in.requested.dtype);
  const Axes axes = axes_of(in.params);
  if (combine != Combine::mean) {
    require_choice(in, "The reduction", combine, Combine::sum, Combine::min);
  } else if (!is_inexact(in.dtype(0))) {
    fail(in.name, "Cannot take the mean of ", in.dtype(0), ".");
  }
  if (combine == Combine::sum && sum_may_overflow(in.shape(0), in.dtype(0), axes)) {
    fail(in.name, "A sum over shape ", in.shape(0), " may not fit in 32 bits.");
  }
  // On booleans these are `any` and `all`, which have an identity.
  if ((combine == Combine::max || combine == Combine::min) && in.dtype(0) != bool_) {
    require_extremes(in.name, in.shape(0), axes);
  }
  return results;
}

Specs arg_reduce_infer(const Inference& in) {
  require_choice(in, "The reduction", in.params.as<ReduceParams>().combine, Combine::max,
                 Combine::min);
  Specs results(reduced_shape(in), uint32);
  const Axes axes = axes_of(in.params);
  if (axes.size() != 1) fail(in.name, "Needs one axis, not ", axes, ".");
  require_elements(in);
  require_extremes(in.name, in.shape(0), axes);
  const int64_t length = in.shape(0)[axes[0]];
  if (length - 1 > int64_t{UINT32_MAX}) {
    fail<std::overflow_error>(in.name, "An axis of length ", length, " is too long for uint32.");
  }
  return results;
}

/// Sums in runs that fit in 32 bits, so that only their totals are widened.
array long_sum(const array& a, const Axes& axes, bool keepdims) {
  const array rows = merge_to_end(a, axes);
  const int64_t run = safe_count(a.dtype());
  const int64_t length = rows.shape(-1);
  const int64_t whole = length / run * run;
  const array runs =
      reshape(slice_axis(rows, -1, 0, whole), join(dims(rows.shape(), 0, -1), {whole / run, run}));
  const array totals =
      concatenate({sum(runs, -1), sum(slice_axis(rows, -1, whole, length), -1, true)}, -1);
  const array total = sum(astype(totals, is_unsigned(a.dtype()) ? uint64 : int64), -1);
  return keepdims ? expand_dims(total, axes) : total;
}

array accumulate(std::string_view op, Combine combine, const array& a, const AxisSet& axes,
                 bool keepdims) {
  const Axes listed = reduction_axes(op, axes, a);
  if (listed.empty()) return a;
  if (combine == Combine::sum && sum_may_overflow(free_shape(a), a.dtype(), listed)) {
    return long_sum(a, listed, keepdims);
  }
  Dtype dtype = a.dtype();
  if (!is_inexact(dtype) && size_of(dtype) < 4) dtype = is_unsigned(dtype) ? uint32 : int32;
  return reduce(combine, a, listed, keepdims, dtype);
}

array extreme(std::string_view op, Combine combine, const array& a, const AxisSet& axes,
              bool keepdims) {
  const Axes listed = reduction_axes(op, axes, a);
  if (a.dtype() == bool_) require_extremes(op, free_shape(a), listed);  // Unlike `any` and `all`.
  return reduce(combine, a, listed, keepdims, a.dtype());
}

array locate(std::string_view op, Combine combine, const array& a, std::optional<int> axis,
             bool keepdims) {
  if (!axis) {
    const array index = locate(op, combine, flatten(a), 0, false);
    return keepdims ? reshape(index, Shape(a.ndim(), 1)) : index;
  }
  // An empty array's error comes before the axis's, which is of another type.
  const int along = product(free_shape(a)) == 0 ? 0 : reduction_axis(op, *axis, a);
  return apply_op(op, op::kArgReduce, {a}, params_for({combine, keepdims}, {along}));
}

/// For each element, the product of the others. It does not divide, so zeros are no special case.
array product_of_others(array a, const Axes& axes) {
  array result = scalar_like(1, a);
  for (const int axis : axes) {
    result = multiply_no_nan(
        result, multiply_no_nan(cumprod(a, axis, false, false), cumprod(a, axis, true, false)));
    a = prod(a, axis, true);
  }
  return result;
}

Derivatives reduce_vjp(const Call& call, std::span<const array> cotangents,
                       const InputMask& /*wanted*/) {
  const auto [combine, keepdims] = call.params.as<ReduceParams>();
  const Axes axes = axes_of(call.params);
  const array& a = call.inputs[0];
  const auto kept = [&, keep = keepdims != 0](const array& result) {
    return keep ? result : expand_dims(result, axes);
  };
  array g = kept(cotangents[0]);
  if (combine == Combine::prod) return {multiply_no_nan(g, conjugate(product_of_others(a, axes)))};
  if (combine == Combine::max || combine == Combine::min) {
    // Ties share the cotangent equally.
    const array wins = a == kept(call.output());
    return {multiply_no_nan(astype(at_least_float32(g) / sum(wins, axes, true), a.dtype()), wins)};
  }
  if (combine == Combine::mean) g = at_least_float32(g) / reduced_count(a, axes);
  return {broadcast_to(astype(g, a.dtype()), a.shape())};
}

Derivatives reduce_jvp(const Call& call, const Derivatives& tangents) {
  const auto [combine, keepdims] = call.params.as<ReduceParams>();
  const Axes axes = axes_of(call.params);
  const array& a = call.inputs[0];
  const array& tangent = *tangents[0];
  if (combine == Combine::prod) {
    return {sum(multiply_no_nan(tangent, product_of_others(a, axes)), axes, keepdims != 0)};
  }
  if (combine == Combine::max || combine == Combine::min) {
    // Of ties, the first one's tangent counts.
    const array index = locate("jvp", combine, merge_to_end(a, axes), -1, true);
    return {reshape(take_along_axis(merge_to_end(tangent, axes), index), call.output().shape())};
  }
  return {call.reapply({tangent})};
}

Arrays reduce_vmap(const Call& call, const Batch& batch) {
  Axes axes = axes_of(call.params);
  for (int& axis : axes) ++axis;
  const Params params = params_for(call.params.as<ReduceParams>(), axes);
  return leading_axes_vmap({call.op, params, call.inputs, call.outputs}, batch);
}

const RegisterRules kReduce(op::kReduce, {.infer = reduce_infer,
                                          .vjp = reduce_vjp,
                                          .jvp = reduce_jvp,
                                          .vmap = reduce_vmap});
const RegisterRules kArgReduce(op::kArgReduce, {.infer = arg_reduce_infer,
                                                .vmap = reduce_vmap,
                                                .zero_derivative = true});

}  // namespace

int reduction_axis(std::string_view op, int axis, const array& a) {
  if (axis < -a.ndim() || axis >= a.ndim()) {
    fail<std::out_of_range>(op, "Axis ", axis, " is out of bounds for an array with ", a.ndim(),
                            " dimensions.");
  }
  return axis < 0 ? axis + a.ndim() : axis;
}

Axes reduction_axes(std::string_view op, const AxisSet& axes, const array& a) {
  if (axes.listed) {
    for (const int axis : *axes.listed) reduction_axis(op, axis, a);
  }
  return normalize_axes(op, axes, a.ndim());
}

array reduce(Combine combine, const array& a, const Axes& axes, bool keepdims, Dtype dtype) {
  if (axes.empty()) return astype(a, dtype);
  constexpr std::string_view kNames[] = {"sum", "prod", "max", "min", "logsumexp", "mean"};
  return apply_op(kNames[static_cast<int>(combine)], op::kReduce, {a},
                  params_for({combine, keepdims}, axes), {{}, dtype});
}

int64_t reduced_count(const array& a, const Axes& axes) {
  int64_t count = 1;
  for (const int axis : axes) count *= a.shape(axis);
  return count;
}

array merge_to_end(const array& a, const Axes& axes) {
  Axes order;
  for (int axis = 0; axis < a.ndim(); ++axis) {
    if (std::ranges::find(axes, axis) == axes.end()) order.push_back(axis);
  }
  const int kept = static_cast<int>(order.size());
  order.append(axes.begin(), axes.end());
  return axes.empty() ? expand_dims(a, -1) : flatten(transpose(a, order), kept);
}

array at_least_float32(const array& a) { return astype(a, promote_types(a.dtype(), float32)); }

array sum(const array& a, const AxisSet& axes, bool keepdims) {
  return accumulate("sum", Combine::sum, a, axes, keepdims);
}

array count_nonzero(const array& a, const AxisSet& axes, bool keepdims) {
  const array counts = accumulate("count_nonzero", Combine::sum, astype(a, bool_), axes, keepdims);
  return counts.dtype() == bool_ ? astype(counts, int32) : counts;
}

array prod(const array& a, const AxisSet& axes, bool keepdims) {
  return accumulate("prod", Combine::prod, a, axes, keepdims);
}

array mean(const array& a, const AxisSet& axes, bool keepdims) {
  const Dtype dtype = at_least_float(a.dtype());
  return reduce(Combine::mean, astype(a, dtype), reduction_axes("mean", axes, a), keepdims, dtype);
}

array max(const array& a, const AxisSet& axes, bool keepdims) {
  return extreme("max", Combine::max, a, axes, keepdims);
}

array min(const array& a, const AxisSet& axes, bool keepdims) {
  return extreme("min", Combine::min, a, axes, keepdims);
}

array all(const array& a, const AxisSet& axes, bool keepdims) {
  return reduce(Combine::min, astype(a, bool_), reduction_axes("all", axes, a), keepdims, bool_);
}

array any(const array& a, const AxisSet& axes, bool keepdims) {
  return reduce(Combine::max, astype(a, bool_), reduction_axes("any", axes, a), keepdims, bool_);
}

array argmax(const array& a, std::optional<int> axis, bool keepdims) {
  return locate("argmax", Combine::max, a, axis, keepdims);
}

array argmin(const array& a, std::optional<int> axis, bool keepdims) {
  return locate("argmin", Combine::min, a, axis, keepdims);
}

}  // namespace brazen
