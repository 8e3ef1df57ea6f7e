// Builders and rules of op::kScan.

#include "brazen/creation.h"
#include "brazen/elementwise.h"
#include "brazen/indexing.h"
#include "brazen/reduce.h"
#include "brazen/shape.h"
#include "ops/elementwise.h"
#include "ops/indexing/gather.h"
#include "ops/reduce/reduce.h"
#include "ops/rules.h"

namespace brazen {
namespace {

using op::Combine;
using op::ScanParams;

Specs scan_infer(const Inference& in) {
  const auto params = in.params.as<ScanParams>();
  require_choice(in, "The scan", params.combine, Combine::sum, Combine::logsumexp);
  if (params.combine == Combine::logsumexp && !is_inexact(in.dtype(0))) {
    fail(in.name, "Cannot take logarithms of ", in.dtype(0), ".");
  }
  require_axis(in, params.axis);
  return like_first_input(in);
}

array scan(const array& a, const ScanParams& params) {
  return apply_op("scan", op::kScan, {a}, Params::of(params));
}

array scan(std::string_view op, Combine combine, const array& a, std::optional<int> axis,
           bool reverse, bool inclusive) {
  if (!axis) return scan(flatten(a), {combine, 0, reverse, inclusive});
  return scan(a, {combine, reduction_axis(op, *axis, a), reverse, inclusive});
}

/// Each position gets the element that the scan meets `steps` later, or zero past the end.
array ahead(const array& a, const ScanParams& params, int64_t steps) {
  const int axis = static_cast<int>(params.axis);
  const int64_t length = a.shape(axis);
  if (steps >= length) return zeros_like(a);
  const array padding = zeros_like(slice_axis(a, axis, 0, steps));
  if (params.reverse != 0) return concatenate({padding, slice_axis(a, axis, 0, -steps)}, axis);
  return concatenate({slice_axis(a, axis, steps, length), padding}, axis);
}

/// Solves r[i] = g[i] + factor[i] * r[i + 1], counting in the scan's direction, by doubling the
/// reach log(n) times. Unlike the closed forms it has no division or logarithm, so it and its own
/// derivatives are right at zeros.
array carry_back(array g, array factor, const ScanParams& params) {
  if (params.inclusive == 0) g = ahead(g, params, 1);
  for (int64_t reach = 1; reach < g.shape(static_cast<int>(params.axis)); reach *= 2) {
    g = g + multiply_no_nan(factor, ahead(g, params, reach));
    factor = multiply_no_nan(factor, ahead(factor, params, reach));
  }
  return g;
}

array cumprod_vjp(const array& a, const array& g, const ScanParams& params) {
  const array before = scan(a, {Combine::prod, params.axis, params.reverse, 0});
  return multiply_no_nan(before, carry_back(g, ahead(a, params, 1), params));
}

/// Works relative to the running maximum, which is exact. The scan's own results are not: beside a
/// large element, they round away the others' shares.
array logcumsumexp_vjp(const array& a, const array& g, const ScanParams& params) {
  const ScanParams along{Combine::max, params.axis, params.reverse, 1};
  const ScanParams against{Combine::max, params.axis, params.reverse == 0, 1};
  const array peaks = scan(real(stop_gradient(a)), along);
  // Masked elements at the start have no share of anything, where -inf - -inf would give NaN.
  const array shifts = where(isneginf(peaks), scalar_like(0, peaks), peaks);
  const array weights = exp(a - shifts);
  // The last factor would compare with padding, and could overflow.
  const array decay =
      only(ahead(ones_like(a, bool_), along, 1), exp(peaks - ahead(shifts, along, 1)));
  const array totals = carry_back(weights, ahead(decay, against, 1), against);
  const array shares = apply_scalar(scalar::Function::divide_no_nan,
                                    params.inclusive != 0 ? g : ahead(g, along, 1), totals);
  return multiply_no_nan(weights, carry_back(shares, decay, along));
}

/// Where each running extreme comes from: of ties, the latest. Where there is none, the index is
/// out of range.
array sources_of_extremes(const array& a, const ScanParams& params) {
  const int axis = static_cast<int>(params.axis);
  Shape shape(a.ndim(), 1);
  shape[axis] = a.shape(axis);
  const array positions = reshape(arange(a.shape(axis), int64), shape);
  const array leads = a == scan(a, {params.combine, axis, params.reverse, 1}) || isnan(a);
  const array never(params.reverse != 0 ? a.shape(axis) : int64_t{0});
  return scan(where(leads, positions, never), {params.reverse != 0 ? Combine::min : Combine::max,
                                               axis, params.reverse, params.inclusive});
}

Derivatives scan_vjp(const Call& call, std::span<const array> cotangents,
                     const InputMask& /*wanted*/) {
  const auto params = call.params.as<ScanParams>();
  const array& a = call.inputs[0];
  const array& g = cotangents[0];
  if (params.combine == Combine::sum) {
    return {scan(g, {Combine::sum, params.axis, params.reverse == 0, params.inclusive})};
  }
  if (params.combine == Combine::max || params.combine == Combine::min) {
    const array wide = at_least_float32(g);
    return {scatter_along_axis(zeros_like(wide), sources_of_extremes(a, params), wide,
                               static_cast<int>(params.axis), ScatterMode::add)};
  }
  const auto rule = params.combine == Combine::prod ? cumprod_vjp : logcumsumexp_vjp;
  return {rule(conjugate(at_least_float32(a)), at_least_float32(g), params)};
}

Arrays scan_vmap(const Call& call, const Batch& batch) {
  auto params = call.params.as<ScanParams>();
  ++params.axis;
  return {scan(batch.inputs[0], params)};
}

const RegisterRules kScan(op::kScan, {.infer = scan_infer, .vjp = scan_vjp, .vmap = scan_vmap});

}  // namespace

array cumsum(const array& a, std::optional<int> axis, bool reverse, bool inclusive,
             std::optional<Dtype> dtype) {
  const array values = astype(a, dtype.value_or(a.dtype()));
  if (values.dtype() != bool_)
    return scan("cumsum", Combine::sum, values, axis, reverse, inclusive);
  const Shape& shape = free_shape(a);
  const int64_t length = axis ? shape[reduction_axis("cumsum", *axis, a)] : product(shape);
  return cumsum(values, axis, reverse, inclusive, index_dtype_for(length));
}

array cumprod(const array& a, std::optional<int> axis, bool reverse, bool inclusive,
              std::optional<Dtype> dtype) {
  return scan("cumprod", Combine::prod, astype(a, dtype.value_or(a.dtype())), axis, reverse,
              inclusive);
}

array cummax(const array& a, std::optional<int> axis, bool reverse, bool inclusive) {
  return scan("cummax", Combine::max, a, axis, reverse, inclusive);
}

array cummin(const array& a, std::optional<int> axis, bool reverse, bool inclusive) {
  return scan("cummin", Combine::min, a, axis, reverse, inclusive);
}

array logcumsumexp(const array& a, std::optional<int> axis, bool reverse, bool inclusive) {
  return scan("logcumsumexp", Combine::logsumexp, astype(a, at_least_float(a.dtype())), axis,
              reverse, inclusive);
}

}  // namespace brazen
