// Products in which the activations are rounded to a float mode too.

#include "brazen/matmul.h"
#include "brazen/quantized.h"
#include "brazen/reduce.h"
#include "brazen/shape.h"
#include "core/ops/quantize.h"
#include "ops/quantized/products.h"

namespace brazen::quant {
namespace {

void require_float_mode(std::string_view op, const Format& format) {
  if (!format.has_scales() || format.has_biases()) {
    fail(op, "The mode must be nvfp4, mxfp4 or mxfp8, not '", format.mode, "'.");
  }
}

Specs qqmm_infer(const Inference& in) {
  require_float_mode(in.name, format_of(in.name, in.params));
  require_count(in, in.count() > 3 ? 5 : 3);
  require_global_scales(in, 3);
  const Shape &x = in.shape(1), &w = in.shape(2);
  if (x.size() != 2 || w.size() != 2 || x[1] != w[1] || in.shape(0) != Shape{x[0], w[0]}) {
    fail(in.name, "Shape ", in.shape(0), " is not that of the product of ", x,
         " and the transpose of ", w, ".");
  }
  return like_first_input(in);
}

void check_arguments(std::string_view op, const Format& format, const array& x, const array& w,
                     const OptionalArray& scales, const OptionalArray& global_scale_x,
                     const OptionalArray& global_scale_w) {
  require_float_mode(op, format);
  require_narrow_float(op, "x", x.dtype());
  if (w.dtype() != uint32) require_narrow_float(op, "A weight that is not packed", w.dtype());
  if (w.dtype() != uint32 && scales) fail(op, "A weight that is not packed takes no scales.");
  if (x.ndim() == 0 || x.shape(-1) % format.group_size != 0) {
    fail(op, "The last axis of x, of shape ", x.shape(), ", is not a multiple of the group size, ",
         format.group_size, ".");
  }
  if (global_scale_x.has_value() != global_scale_w.has_value()) {
    fail(op, "Give both global_scale_x and global_scale_w, or neither.");
  }
  if (global_scale_w) check_global_scale(op, format, global_scale_w->dtype());
}

OptionalArray as_scalar(std::string_view op, const Format& format, const OptionalArray& scale) {
  if (!scale) return std::nullopt;
  return stop_gradient(scalar_global_scale(op, format, *scale));
}

Arrays constant_parts(const Format& format, const array& a, const OptionalArray& global_scale) {
  const Arrays parts = quantize(atleast_2d(stop_gradient(a)), format.group_size, format.bits,
                                format.mode, global_scale);
  return {stop_gradient(parts[0]), stop_gradient(parts[1])};
}

/// The values that `a` is stored as. The derivative passes straight through the rounding.
array rounded(const Format& format, const array& a, const OptionalArray& global_scale) {
  const Arrays parts = constant_parts(format, a, global_scale);
  const array values = dequantize(parts[0], parts[1], std::nullopt, format.group_size, format.bits,
                                  format.mode, global_scale, global_scale ? float32 : a.dtype());
  return reshape(values, a.shape()) + (a - stop_gradient(a));
}

/// The global scales are scalars.
array product_with_packed(const array& x, const Weights& weights, const OptionalArray& scale_x,
                          const OptionalArray& scale_w) {
  const array product = packed_product("qqmm", rounded(weights.format(), x, scale_x), weights, {});
  return scale_w ? astype(product * global_factor(*scale_w), x.dtype()) : product;
}

array product_with_plain(const Format& format, const array& x, const array& w,
                         const OptionalArray& scale_x, const OptionalArray& scale_w) {
  const Weights weights(format, constant_parts(format, w, scale_w));
  const array product = product_with_packed(stop_gradient(x), weights, scale_x, scale_w);
  Inputs inputs{product, x, w};
  if (scale_x) {
    inputs.push_back(*scale_x);
    inputs.push_back(*scale_w);
  }
  return apply_op("qqmm", op::kQQMM, std::move(inputs), Params::of(op::QuantizeParams{format.id}));
}

/// `a` times the transpose of `b`, inside a derivative of `call`. Where the call has global scales,
/// an operand that has none gets its largest magnitude.
array derived_product(const Call& call, const array& a, OptionalArray scale_a, const array& b,
                      OptionalArray scale_b) {
  const Format& format = format_of("qqmm", call.params);
  const auto largest = [](const array& values) {
    return values.size() == 0 ? array(0.0F) : stop_gradient(astype(max(abs(values)), float32));
  };
  if (call.inputs.size() > 3) {
    if (!scale_a) scale_a = largest(a);
    if (!scale_b) scale_b = largest(b);
  }
  // The summed axis is now one that never had to be whole groups.
  const int64_t missing = round_up(a.shape(-1), format.group_size) - a.shape(-1);
  const auto padded = [&](const array& values) { return pad(values, {0, 0}, {0, missing}); };
  return product_with_plain(format, padded(a), padded(b), scale_a, scale_b);
}

/// The global scale of x (input 1) or w (input 2), if the call has them.
OptionalArray global_scale_of(const Call& call, int input) {
  if (call.inputs.size() <= 3) return std::nullopt;
  return call.inputs[input + 2];
}

Derivatives qqmm_vjp(const Call& call, std::span<const array> cotangents, const InputMask& wanted) {
  Derivatives results(call.inputs.size());
  for (const auto& [input, other] : {std::pair{1, 2}, std::pair{2, 1}}) {
    if (!wanted[input]) continue;
    results[input] =
        derived_product(call, input == 1 ? cotangents[0] : transpose(cotangents[0]), std::nullopt,
                        transpose(call.inputs[other]), global_scale_of(call, other));
  }
  return results;
}

Derivatives qqmm_jvp(const Call& call, const Derivatives& tangents) {
  OptionalArray total;
  if (tangents[1]) {
    total = derived_product(call, *tangents[1], {}, call.inputs[2], global_scale_of(call, 2));
  }
  if (tangents[2]) {
    const array term =
        derived_product(call, call.inputs[1], global_scale_of(call, 1), *tangents[2], {});
    total = total ? *total + term : term;
  }
  return {total};
}

const RegisterRules kQQMM(op::kQQMM,
                          {.infer = qqmm_infer, .arity = {3, 5}, .vjp = qqmm_vjp, .jvp = qqmm_jvp});

/// `rounded` with a global scale for each matrix.
array rounded_matrices(const Format& format, const array& w, const array& global_scales) {
  if (w.size() == 0) return w;
  Arrays matrices = unstack(flatten(expand_dims(w, 0), 0, -3));
  const Arrays scales = unstack(flatten(global_scales));
  for (size_t i = 0; i < matrices.size(); ++i)
    matrices[i] = rounded(format, matrices[i], scales[i]);
  return reshape(stack(matrices), w.shape());
}

}  // namespace
}  // namespace brazen::quant

namespace brazen {

array qqmm(const array& x, const array& w, const OptionalArray& scales,
           std::optional<int> group_size, std::optional<int> bits, std::string_view mode,
           const OptionalArray& global_scale_x, const OptionalArray& global_scale_w) {
  using namespace quant;
  constexpr std::string_view kOp = "qqmm";
  const Format& format = resolve_format(kOp, mode, group_size, bits);
  check_arguments(kOp, format, x, w, scales, global_scale_x, global_scale_w);
  if (w.ndim() != 2) fail(kOp, "The weight must have two axes, but has shape ", w.shape(), ".");
  const OptionalArray scale_x = as_scalar(kOp, format, global_scale_x);
  const OptionalArray scale_w = as_scalar(kOp, format, global_scale_w);
  if (w.dtype() == uint32) {
    return product_with_packed(x, Weights(kOp, format, w, scales, std::nullopt), scale_x, scale_w);
  }
  const int64_t width = output_width(kOp, x.shape(), w.shape(), {});
  const array rows = flatten(atleast_2d(x), 0, -2);
  return reshape(product_with_plain(format, rows, w, scale_x, scale_w),
                 join(dims(x.shape(), 0, -1), {width}));
}

array gather_qqmm(const array& x, const array& w, const OptionalArray& scales,
                  const OptionalArray& lhs_indices, const OptionalArray& rhs_indices,
                  std::optional<int> group_size, std::optional<int> bits, std::string_view mode,
                  const OptionalArray& global_scale_x, const OptionalArray& global_scale_w,
                  bool sorted_indices) {
  using namespace quant;
  constexpr std::string_view kOp = "gather_qqmm";
  const Format& format = resolve_format(kOp, mode, group_size, bits);
  check_arguments(kOp, format, x, w, scales, global_scale_x, global_scale_w);
  const array lhs = matrix_indices(kOp, lhs_indices, x);
  const array rhs = matrix_indices(kOp, rhs_indices, w);
  const array input = rounded(format, x, as_scalar(kOp, format, global_scale_x));

  // The weight has one global scale, or one for each matrix.
  OptionalArray scale_w;
  OptionalArray factors;
  if (global_scale_w && global_scale_w->size() == 1) {
    scale_w = as_scalar(kOp, format, global_scale_w);
    factors = global_factor(*scale_w);
  } else if (global_scale_w) {
    factors = gathered_factors(kOp, stop_gradient(*global_scale_w), w.shape(), rhs);
  }

  if (w.dtype() == uint32) {
    const Weights weights(kOp, format, w, scales, std::nullopt);
    const array product = gathered_product(kOp, input, lhs, rhs, weights, {});
    return factors ? astype(product * *factors, x.dtype()) : product;
  }
  output_width(kOp, x.shape(), w.shape(), {});
  const array values = factors && !scale_w
                           ? rounded_matrices(format, w, stop_gradient(*global_scale_w))
                           : rounded(format, w, scale_w);
  return astype(gather_mm(input, matrix_transpose(values), lhs, rhs, sorted_indices), x.dtype());
}

}  // namespace brazen
