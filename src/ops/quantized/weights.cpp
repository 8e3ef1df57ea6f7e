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

void require_floating(std::string_view op, std::string_view what, Dtype dtype) {
  if (!is_floating(dtype)) fail(op, what, " must be real and floating, not ", dtype, ".");
}

void check_global_scale(std::string_view op, const Format& format, const array& global_scale) {
  if (!format.takes_global_scale()) {
    fail(op, "Only mode 'nvfp4' takes a global scale, but the mode is '", format.mode, "'.");
  }
  if (global_scale.dtype() != float32) {
    fail(op, "A global scale must be float32, not ", global_scale.dtype(), ".");
  }
}

array scalar_global_scale(std::string_view op, const Format& format, const array& global_scale) {
  check_global_scale(op, format, global_scale);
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
  if (w.dtype() != format.packed_dtype()) {
    fail(op, "A weight packed in mode '", format.mode, "' must be ", format.packed_dtype(),
         ", not ", w.dtype(), ".");
  }
  if (format.has_scales() && !scales) fail(op, "Mode '", format.mode, "' needs scales.");
  if (format.has_biases() != biases.has_value()) {
    fail(op, "Mode '", format.mode, biases ? "' takes no biases." : "' needs biases.");
  }

  if (format.has_biases()) {
    dtype_ = promote_types(scales->dtype(), biases->dtype());
    require_floating(op, "The scales and biases", dtype_);
    parts_.push_back(astype(*scales, dtype_));
    parts_.push_back(astype(*biases, dtype_));
  } else if (format.has_scales()) {
    if (scales->dtype() != uint8) {
      fail(op, "The scales of mode '", format.mode, "' must be uint8, not ", scales->dtype(), ".");
    }
    dtype_ = bfloat16;
    parts_.push_back(*scales);
  }
  const Shape values = checked_shape(op);
  if (!format.has_scales() && scales) {
    check_width_carrier(op, format, values, *scales);
    dtype_ = scales->dtype();
  }
}

Weights::Weights(const Call& call, int first)
    : Weights(format_with_id(call.op.name, call.params.as<op::DequantizeParams>().format),
              call.inputs.subspan(first)) {}

Shape Weights::checked_shape(std::string_view op) const {
  const Shape& stored = free_shape(packed());
  if (stored.size() < 2) fail(op, "The weight needs two axes or more, but has shape ", stored, ".");
  if (stored.back() % format_->block_length() != 0) {
    fail(op, "The rows of a weight of shape ", stored, " are not whole groups: in mode '",
         format_->mode, "', ", format_->group_size, " values of ", format_->bits, " bits take ",
         format_->block_length(), " elements.");
  }
  Shape shape = stored;
  shape.back() /= format_->block_length();
  for (size_t i = 1; i < parts_.size(); ++i) {
    if (free_shape(parts_[i]) == shape) continue;
    fail(op, "A weight of shape ", stored, " with group_size ", format_->group_size, " and bits ",
         format_->bits, " needs ", i == 1 ? "scales" : "biases", " of shape ", shape, ", not ",
         free_shape(parts_[i]), ".");
  }
  if (__builtin_mul_overflow(shape.back(), format_->group_size, &shape.back())) {
    fail<std::overflow_error>(op, "The rows of a weight of shape ", stored, " are too long.");
  }
  return shape;
}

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
    const array values =
        grouped_codes(float64) * expand_dims(parts_[1], -1) + expand_dims(parts_[2], -1);
    return astype(reshape(values, shape()), dtype);
  }
  if (dtype == float64) return astype(decode(float32), float64);
  return make_node(op::kDequantize, checked_shape("dequantize"), dtype, parts_,
                   Params::of(op::DequantizeParams{format_->id}));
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
