#include "ops/quantized/weights.h"

#include <algorithm>

#include "brazen/creation.h"
#include "brazen/elementwise.h"
#include "brazen/quantized.h"
#include "brazen/reduce.h"
#include "brazen/shape.h"
#include "core/ops/quantized.h"
#include "quant/codes.h"

namespace brazen::quant {
namespace {

/// The values that a field takes, without repeats, in the formats of `mode` or else in all.
template <class Field>
std::string choices(Field Format::* field, std::string_view mode = {}) {
  std::vector<Field> values;
  for (const Format& format : formats()) {
    if ((mode.empty() || format.mode == mode) && std::ranges::count(values, format.*field) == 0) {
      values.push_back(format.*field);
    }
  }
  if constexpr (std::is_integral_v<Field>) std::ranges::sort(values);
  std::string text;
  for (size_t i = 0; i < values.size(); ++i) {
    text += cat(i == 0 ? "" : i + 1 < values.size() ? ", " : " or ", values[i]);
  }
  return text;
}

/// Checks all of the weights but the dtype of affine scales and biases.
Shape checked_shape(std::string_view op, const Format& format, const InputSpecs& inputs,
                    int first) {
  if (inputs.dtype(first) != format.packed_dtype()) {
    fail(op, "A weight packed in mode '", format.mode, "' must be ", format.packed_dtype(),
         ", not ", inputs.dtype(first), ".");
  }
  if (format.has_scales() && !format.has_biases() && inputs.dtype(first + 1) != uint8) {
    fail(op, "The scales of mode '", format.mode, "' must be uint8, not ", inputs.dtype(first + 1),
         ".");
  }
  const Shape& stored = inputs.shape(first);
  if (stored.size() < 2) fail(op, "The weight needs two axes or more, but has shape ", stored, ".");
  const int64_t block_length = format.block_length();
  if (stored.back() % block_length != 0) {
    fail(op, "The rows of a weight of shape ", stored, " are not whole groups: in mode '",
         format.mode, "', ", format.group_size, " values of ", format.bits, " bits take ",
         block_length, " elements.");
  }
  Shape shape = stored;
  shape.back() /= block_length;
  for (int i = first + 1; i < inputs.count(); ++i) {
    if (inputs.shape(i) == shape) continue;
    fail(op, "A weight of shape ", stored, " with group_size ", format.group_size, " and bits ",
         format.bits, " needs ", i == first + 1 ? "scales" : "biases", " of shape ", shape,
         ", not ", inputs.shape(i), ".");
  }
  if (__builtin_mul_overflow(shape.back(), format.group_size, &shape.back())) {
    fail<std::overflow_error>(op, "The rows of a weight of shape ", stored, " are too long.");
  }
  return shape;
}

void check_width_carrier(std::string_view op, const Format& format, const Shape& values,
                         const array& scales) {
  const Shape& shape = free_shape(scales);
  const int64_t groups = values.back() / format.group_size;
  if (shape.size() < 2 || shape[shape.size() - 2] != 0 || shape.back() != groups) {
    fail(op, "Mode '", format.mode, "' keeps its scales in the weight, so scales must be None or ",
         "an empty array of shape (..., 0, ", groups, "), but has shape ", shape, ".");
  }
  require_floating(op, "The scales", scales.dtype());
}

}  // namespace

const Format& resolve_format(std::string_view op, std::string_view mode,
                             std::optional<int> group_size, std::optional<int> bits) {
  const Format* usual = default_format(mode);
  if (usual == nullptr) {
    fail(op, "There is no mode '", mode, "'. Choose ", choices(&Format::mode), ".");
  }
  const int wanted_size = group_size.value_or(usual->group_size);
  const int wanted_bits = bits.value_or(usual->bits);
  const Format* format = find_format(mode, wanted_size, wanted_bits);
  if (format == nullptr) {
    fail(op, "Mode '", mode, "' takes group_size ", choices(&Format::group_size, mode),
         " and bits ", choices(&Format::bits, mode), ", but got group_size ", wanted_size,
         " and bits ", wanted_bits, ".");
  }
  return *format;
}

const Format& format_of(std::string_view op, const Params& params) {
  return format_with_id(op, params.as<op::DequantizeParams>().format);
}

Shape unpacked_shape(const Inference& in, int first) {
  const Format& format = format_of(in.name, in.params);
  require_count(in, first + 1 + int{format.has_scales()} + int{format.has_biases()});
  if (format.has_biases()) {
    require_narrow_float(in.name, "The scales and biases", in.dtype(first + 1));
    require_dtype(in, first + 2, first + 3, in.dtype(first + 1));
  }
  return checked_shape(in.name, format, in, first);
}

void require_global_scales(const Inference& in, int first) {
  for (int i = first; i < in.count(); ++i) {
    check_global_scale(in.name, format_of(in.name, in.params), in.dtype(i));
    require_spec(in, i, {}, float32);
  }
}

void check_global_scale(std::string_view op, const Format& format, Dtype dtype) {
  if (!format.takes_global_scale()) {
    fail(op, "Only mode 'nvfp4' takes a global scale, but the mode is '", format.mode, "'.");
  }
  if (dtype != float32) fail(op, "A global scale must be float32, not ", dtype, ".");
}

array scalar_global_scale(std::string_view op, const Format& format, const array& global_scale) {
  check_global_scale(op, format, global_scale.dtype());
  if (global_scale.size() != 1) {
    fail(op, "A global scale must have one element, but has shape ", global_scale.shape(), ".");
  }
  return reshape(global_scale, {});
}

array global_factor(const array& global_scale) { return global_scale / kGlobalScaleUnit; }

array in_groups(const array& values, const Format& format) {
  const int64_t groups = values.shape(-1) / format.group_size;
  return reshape(values, join(dims(values.shape(), 0, -1), {groups, format.group_size}));
}

Weights::Weights(std::string_view op, const Format& format, const array& w,
                 const OptionalArray& scales, const OptionalArray& biases)
    : format_(&format), parts_{w} {
  if (format.has_scales() && !scales) fail(op, "Mode '", format.mode, "' needs scales.");
  if (format.has_biases() != biases.has_value()) {
    fail(op, "Mode '", format.mode, biases ? "' takes no biases." : "' needs biases.");
  }

  if (format.has_biases()) {
    dtype_ = promote_types(scales->dtype(), biases->dtype());
    parts_.push_back(astype(*scales, dtype_));
    parts_.push_back(astype(*biases, dtype_));
  } else if (format.has_scales()) {
    dtype_ = bfloat16;
    parts_.push_back(*scales);
  } else if (scales) {
    check_width_carrier(op, format, checked_shape(op, format, InputSpecs(parts_), 0), *scales);
    dtype_ = scales->dtype();
  }
}

Weights::Weights(const Call& call, int first)
    : Weights(format_of(call.op.name, call.params), call.inputs.subspan(first)) {}

Shape Weights::shape() const {
  Shape shape = packed().shape();
  shape.back() = format_->unpacked_length(shape.back());
  return shape;
}

Inputs Weights::after(Inputs front) const {
  front.append(parts_.begin(), parts_.end());
  return front;
}

array Weights::decode(Dtype dtype) const {
  if (has_float64_scales()) {
    checked_shape("dequantize", *format_, InputSpecs(parts_), 0);
    const array values =
        grouped_codes(float64) * expand_dims(parts_[1], -1) + expand_dims(parts_[2], -1);
    return astype(reshape(values, shape()), dtype);
  }
  if (dtype == float64) return astype(decode(float32), float64);
  return apply_op("dequantize", op::kDequantize, Inputs(parts_),
                  Params::of(op::DequantizeParams{format_->id}), {{}, dtype});
}

array Weights::grouped_codes(Dtype dtype) const {
  const Shape& groups = parts_[1].shape();
  const Inputs unscaled{packed(), broadcast_to(array(1.0F), groups),
                        broadcast_to(array(0.0F), groups)};
  return in_groups(Weights(*format_, unscaled).decode(dtype), *format_);
}

std::optional<Weights> Weights::tangent(const Derivatives& tangents) const {
  if (!format_->has_biases()) return std::nullopt;
  const OptionalArray& scales = tangents[tangents.size() - 2];
  const OptionalArray& biases = tangents.back();
  if (!scales && !biases) return std::nullopt;
  const auto or_zeros = [&](const OptionalArray& tangent) {
    return tangent ? astype(*tangent, parts_[1].dtype()) : zeros_like(parts_[1]);
  };
  return Weights(*format_, Inputs{packed(), or_zeros(scales), or_zeros(biases)});
}

bool Weights::wants_cotangents(const InputMask& wanted) const {
  return format_->has_biases() && (wanted[wanted.size() - 2] || wanted.back());
}

void Weights::set_cotangents(const array& cotangent, Derivatives& results) const {
  const array grouped = in_groups(cotangent, *format_);
  results[results.size() - 2] = sum(grouped * grouped_codes(float32), -1);
  results.back() = sum(grouped, -1);
}

bool Weights::is_batched(const Batch& batch) const {
  return std::any_of(batch.batched.end() - parts_.size(), batch.batched.end(), std::identity());
}

Weights Weights::batched(const Batch& batch) const {
  int input = static_cast<int>(batch.inputs.size() - parts_.size());
  return map([&](const array& /*part*/) { return batch.full(input++); });
}

}  // namespace brazen::quant

namespace brazen {

QuantizationFormat quantization_format(std::string_view mode, std::optional<int> group_size,
                                       std::optional<int> bits) {
  const auto& format = quant::resolve_format("quantization_format", mode, group_size, bits);
  return {format.group_size, format.bits, format.block_bytes, format.has_biases(),
          !format.has_scales()};
}

}  // namespace brazen
