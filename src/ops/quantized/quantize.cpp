#include "core/ops/quantize.h"

#include <algorithm>

#include "brazen/creation.h"
#include "brazen/elementwise.h"
#include "brazen/quantized.h"
#include "brazen/reduce.h"
#include "brazen/shape.h"
#include "ops/quantized/weights.h"

namespace brazen {
namespace {

using quant::Format;

constexpr std::string_view kOp = "quantize";

/// The shape of `w` with one row in each matrix.
Shape columns_of(const Shape& w) { return join(dims(w, 0, -2), {1, w.back()}); }

Specs quantize_infer(const Inference& in) {
  const Format& format = quant::format_of(in.name, in.params);
  const Shape& w = in.shape(0);
  require_narrow_float(in.name, "The weight", in.dtype(0));
  if (w.size() < 2) fail(in.name, "The weight needs two axes or more, but has shape ", w, ".");
  if (w.back() % format.group_size != 0) {
    fail(in.name, "The last axis of shape ", w, " is not a multiple of the group size, ",
         format.group_size, ", of mode '", format.mode, "'.");
  }
  if (format.has_scales()) {
    quant::require_global_scales(in, 1);
  } else if (in.count() > 1) {
    require_spec(in, 1, columns_of(w), float32);
  }
  const Shape rows = dims(w, 0, -1);
  const Shape groups = join(rows, {w.back() / format.group_size});
  Specs results(join(rows, {format.packed_length(w.back())}), format.packed_dtype());
  if (format.has_scales()) results.push_back({groups, format.has_biases() ? in.dtype(0) : uint8});
  if (format.has_biases()) results.push_back({groups, in.dtype(0)});
  return results;
}

/// `second` is a global scale or an importance, whichever the format takes.
Arrays encode(const Format& format, const array& w, const OptionalArray& second) {
  Inputs inputs{w};
  if (second) inputs.push_back(*second);
  return apply_tuple(kOp, op::kQuantize, std::move(inputs),
                     Params::of(op::QuantizeParams{format.id}));
}

array column_importance(const Format& format, const Shape& w, const array& importance) {
  if (format.has_scales())
    fail(kOp, "Only GGUF's modes take an importance, but the mode is '", format.mode, "'.");
  if (importance.dtype() == complex64) fail(kOp, "The importance must be real.");
  if (w.size() < 2) return importance;  // The op refuses such a weight.
  const Shape columns = columns_of(w);
  const Shape& given = importance.shape();
  const auto fits = [](int64_t length, int64_t wanted) { return length == wanted || length == 1; };
  if (given.size() > w.size() ||
      !std::equal(given.begin(), given.end(), columns.end() - given.size(), fits)) {
    fail(kOp, "The importance must broadcast to ", columns, ", but has shape ", given, ".");
  }
  return broadcast_to(astype(importance, float32), columns);
}

/// Shares `cotangent` among the values of each group that equal `extreme`.
array spread_over(const array& groups, const array& extreme, const array& cotangent) {
  const array hits = astype(groups == extreme, groups.dtype());
  return hits * (cotangent / sum(hits, -1, true));
}

/// Codes are piecewise constant. Affine scales and biases follow a group's extremes.
Derivatives quantize_vjp(const Call& call, std::span<const array> cotangents,
                         const InputMask& /*wanted*/) {
  const Format& format = quant::format_of(kOp, call.params);
  if (!format.has_biases()) return Derivatives(call.inputs.size());
  const array groups = in_groups(call.inputs[0], format);
  const array low = min(groups, -1, true);
  const array high = max(groups, -1, true);
  const array of_scale = expand_dims(cotangents[1], -1);
  const array of_bias = expand_dims(cotangents[2], -1);
  if (format.bits == 1) {
    return {
        reshape(spread_over(groups, high, of_scale) + spread_over(groups, low, of_bias - of_scale),
                call.inputs[0].shape())};
  }
  // The bias is the edge, and the scale is the edge over a whole number. A group too small for that
  // has a zero bias and a constant scale.
  const array scale = expand_dims(stop_gradient(call.outputs[1]), -1);
  const array bias = expand_dims(stop_gradient(call.outputs[2]), -1);
  const array zero = scalar_like(0, bias);
  const array of_edge =
      where(bias == 0, zero, of_bias) + of_scale * where(bias == 0, zero, scale / bias);
  const array edge = where(abs(low) > abs(high), low, high);
  return {reshape(spread_over(groups, edge, of_edge), call.inputs[0].shape())};
}

Arrays quantize_vmap(const Call& call, const Batch& batch) {
  const Format& format = quant::format_of(kOp, call.params);
  if (batch.inputs.size() == 1) return encode(format, batch.inputs[0], std::nullopt);
  if (!format.has_scales()) return encode(format, batch.full(0), batch.full(1));
  if (batch.only(0)) return encode(format, batch.inputs[0], batch.inputs[1]);
  if (batch.size == 0) return encode(format, batch.full(0), std::nullopt);

  // The kernel takes one global scale.
  const Arrays matrices = unstack(batch.full(0));
  const Arrays global_scales = unstack(batch.inputs[1]);
  Arrays packed;
  Arrays scales;
  for (int64_t i = 0; i < batch.size; ++i) {
    const Arrays parts = encode(format, matrices[i], global_scales[i]);
    packed.push_back(parts[0]);
    scales.push_back(parts[1]);
  }
  return {stack(packed), stack(scales)};
}

const RegisterRules kQuantize(op::kQuantize, {.infer = quantize_infer,
                                              .arity = {1, 2},
                                              .vjp = quantize_vjp,
                                              .vmap = quantize_vmap});

}  // namespace

Arrays quantize(const array& w, std::optional<int> group_size, std::optional<int> bits,
                std::string_view mode, const OptionalArray& global_scale,
                const OptionalArray& importance) {
  const Format& format = quant::resolve_format(kOp, mode, group_size, bits);
  OptionalArray second;
  if (global_scale) second = scalar_global_scale(kOp, format, *global_scale);
  if (importance) second = column_importance(format, w.shape(), *importance);

  Arrays parts = encode(format, w.dtype() == float64 ? astype(w, float32) : w, second);
  if (format.has_biases())
    return {parts[0], astype(parts[1], w.dtype()), astype(parts[2], w.dtype())};
  if (!format.has_scales()) {
    const int64_t groups = w.shape(-1) / format.group_size;
    parts.push_back(zeros(join(dims(w.shape(), 0, -2), {0, groups}), w.dtype()));
  }
  return parts;
}

}  // namespace brazen
