// MLX's modes, whose codes form a bit stream. Checkpoints must come out bit for bit as MLX's do, so
// the order and the precision of each float operation matter.

#include <bit>
#include <cmath>

#include "quant/encode.h"
#include "quant/encode_lanes.h"

namespace brazen::quant {
namespace {

/// Writes what `stream_code` reads. Eight codes always fill a whole number of bytes.
void pack_stream(const Format& format, const Byte* codes, Byte* packed) {
  for (int first = 0; first < format.group_size; first += 8) {
    uint64_t word = 0;
    for (int i = 0; i < 8; ++i) word |= uint64_t{codes[first + i]} << (i * format.bits);
    for (int i = 0; i < format.bits; ++i) *packed++ = static_cast<Byte>(word >> (8 * i));
  }
}

Line affine_line(Range range, int bits) {
  constexpr float kSmallestStep = 1e-7F;
  const auto steps = static_cast<float>((1 << bits) - 1);
  const float step = std::max((range.high - range.low) / steps, kSmallestStep);
  if (bits == 1) return {step, range.low};

  // Code 0 is the extreme of larger magnitude, and the step is stretched so that zero is a level.
  const bool from_low = std::abs(range.low) > std::abs(range.high);
  const float edge = from_low ? range.low : range.high;
  const float scale = from_low ? step : -step;
  const float steps_to_edge = std::rint(edge / scale);
  return steps_to_edge == 0 ? Line{scale, 0} : Line{edge / steps_to_edge, edge};
}

/// The exponent and mantissa of the nearest small float, ties to even. `magnitude` must be in
/// range.
template <int kExponentBits, int kMantissaBits>
unsigned small_float_code(float magnitude) {
  constexpr int kLowestNormal = 127 + 2 - (1 << (kExponentBits - 1));  // as a float32's exponent
  const int exponent = std::max(std::bit_cast<int>(magnitude) >> 23, kLowestNormal);
  // This power of two's last place is the small float's, so the addition does the rounding.
  const int rounder = (exponent + 23 - kMantissaBits) << 23;
  const int significand = std::bit_cast<int>(magnitude + std::bit_cast<float>(rounder)) - rounder;
  return ((exponent - kLowestNormal) << kMantissaBits) + significand;
}

constexpr float kLargestE2m1 = 6;
constexpr float kLargestE4m3 = 448;

/// There is no NaN, so that saturates too.
Byte to_e2m1(float value) {
  return (value < 0 ? 8 : 0) | small_float_code<2, 1>(std::min(kLargestE2m1, std::abs(value)));
}

Byte to_e4m3(float value) {
  const unsigned sign = std::signbit(value) ? 0x80 : 0;
  if (std::isnan(value)) return sign | 0x7f;
  return sign | small_float_code<4, 3>(std::min(kLargestE4m3, std::abs(value)));
}

/// The first power of two that is not below `magnitude`, so that no element saturates.
Byte to_e8m0(float magnitude) {
  if (magnitude <= 0x1p-127F) return 0;
  return std::min((std::bit_cast<unsigned>(magnitude) + 0x7fffffU) >> 23, 254U);
}

float rounded_to(Dtype dtype, float value) {
  if (dtype == float16) return float16_t(value);
  return dtype == bfloat16 ? static_cast<float>(bfloat16_t(value)) : value;
}

}  // namespace

Line encode_affine(const Format& format, const float* values, Byte* packed) {
  const Line line = affine_line(range_of(values, format.group_size), format.bits);
  const auto last_code = static_cast<float>((1 << format.bits) - 1);
  Byte codes[kMaxGroupSize];
  for (int i = 0; i < format.group_size; i += 4) {
    const Quad steps = (load_quad(values + i) - line.offset) / line.scale;
    const auto whole = __builtin_convertvector(rounded(clamped(steps, 0, last_code)), IntQuad);
    for (int lane = 0; lane < 4; ++lane) codes[i + lane] = whole[lane];
  }
  pack_stream(format, codes, packed);
  return line;
}

Byte encode_small_floats(const Format& format, const float* values, Dtype source,
                         std::optional<float> global_scale, Byte* packed) {
  const Range range = range_of(values, format.group_size);
  const float largest = std::max({0.0F, -range.low, range.high});
  const float ratio =
      rounded_to(source, largest / (format.bits == 4 ? kLargestE2m1 : kLargestE4m3));
  // An all-zero tensor has a global scale of zero.
  const float gain =
      global_scale == 0 ? 0 : kGlobalScaleUnit / global_scale.value_or(kGlobalScaleUnit);

  const bool power_of_two = format.scales == Scales::e8m0;
  const Byte scale_code = power_of_two ? to_e8m0(ratio) : to_e4m3(ratio * gain);
  const float scale = power_of_two ? from_e8m0(scale_code) : from_e4m3(scale_code);
  // The elements then keep only their signs.
  const bool vanishes = rounded_to(source, scale) == 0;

  Byte codes[kMaxGroupSize];
  for (int i = 0; i < format.group_size; ++i) {
    const float element = vanishes ? values[i] * 0 : rounded_to(source, values[i] / scale) * gain;
    codes[i] = format.bits == 4 ? to_e2m1(element) : to_e4m3(element);
  }
  pack_stream(format, codes, packed);
  return scale_code;
}

}  // namespace brazen::quant
