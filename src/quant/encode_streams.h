#pragma once

// MLX's modes, whose codes form a bit stream. Checkpoints must come out bit for bit as MLX's do, so
// the order and the precision of each float operation matter. A group that is not finite gets a
// scale of NaN, since its codes would hide that.

#include "quant/encode_lanes.h"

namespace brazen::quant {

/// Codes are made this many at a time, which always fills a whole number of bytes.
inline constexpr int kStreamCodes = 8;

/// Writes what `stream_code` reads, where `code(i)` gives each of kStreamCodes codes.
template <class Code>
void pack_stream(int bits, Byte* packed, Code code) {
  uint64_t word = 0;
  for (int i = 0; i < kStreamCodes; ++i) word |= static_cast<uint64_t>(code(i)) << (i * bits);
  for (int i = 0; i < bits; ++i) packed[i] = static_cast<Byte>(word >> (8 * i));
}

inline ScaleBias affine_scale_bias(Range range, int bits) {
  constexpr float kSmallestStep = 1e-7F;
  if (!range.is_finite) return {float_with_bits(kNanBits), 0};
  const auto steps = static_cast<float>((1 << bits) - 1);
  const float step = greater((range.high - range.low) / steps, kSmallestStep);
  if (bits == 1) return {step, range.low};

  // Code 0 is the extreme of larger magnitude, and the step is stretched so that zero is a level.
  const bool from_low = fabsf(range.low) > fabsf(range.high);
  const float edge = from_low ? range.low : range.high;
  const float scale = from_low ? step : -step;
  const float steps_to_edge = rintf(edge / scale);
  return steps_to_edge == 0 ? ScaleBias{scale, 0} : ScaleBias{edge / steps_to_edge, edge};
}

inline void pack_affine(int bits, ScaleBias scale_bias, const float* values, Byte* packed) {
  const auto codes_of = [&](const float* four) {
    const Quad steps = (load_quad(four) - scale_bias.bias) / scale_bias.scale;
    return truncated(rounded(clamped(steps, 0, static_cast<float>((1 << bits) - 1))));
  };
  const IntQuad codes[] = {codes_of(values), codes_of(values + 4)};
  pack_stream(bits, packed, [&](int i) { return codes[i / 4][i % 4]; });
}

/// The exponent and mantissa of the nearest small float, ties to even. `magnitude` must be in
/// range.
template <int kExponentBits, int kMantissaBits>
unsigned small_float_code(float magnitude) {
  constexpr int kLowestNormal = 127 + 2 - (1 << (kExponentBits - 1));  // as a float32's exponent
  const int exponent = greater(static_cast<int>(bits_of(magnitude) >> 23), kLowestNormal);
  // This power of two's last place is the small float's, so the addition does the rounding.
  const unsigned rounder = (exponent + 23 - kMantissaBits) << 23;
  const unsigned significand = bits_of(magnitude + float_with_bits(rounder)) - rounder;
  return ((exponent - kLowestNormal) << kMantissaBits) + significand;
}

inline constexpr float kLargestE2m1 = 6;
inline constexpr float kLargestE4m3 = 448;

/// There is no NaN, so that saturates too.
inline Byte to_e2m1(float value) {
  return (value < 0 ? 8 : 0) | small_float_code<2, 1>(lesser(kLargestE2m1, fabsf(value)));
}

inline Byte to_e4m3(float value) {
  const unsigned sign = bits_of(value) >> 31 << 7;
  if ((bits_of(value) & 0x7fffffffU) > kInfinityBits) return sign | 0x7f;
  return sign | small_float_code<4, 3>(lesser(kLargestE4m3, fabsf(value)));
}

/// The first power of two that is not below `magnitude`, so that no element saturates.
inline Byte to_e8m0(float magnitude) {
  if (magnitude <= 0x1p-127F) return 0;
  return lesser((bits_of(magnitude) + 0x7fffffU) >> 23, 254U);
}

/// One group of mxfp4, mxfp8 or nvfp4. `Round` rounds a float to the dtype that the values were
/// widened from.
template <class Round>
class SmallFloatGroup {
 public:
  /// With no global scale, pass kGlobalScaleUnit.
  SmallFloatGroup(int bits, bool power_of_two, Range range, float global_scale, Round round)
      // An all-zero tensor has a global scale of zero.
      : bits_(bits), round_(round), gain_(global_scale == 0 ? 0 : kGlobalScaleUnit / global_scale) {
    const float largest = greater(greater(0.0F, -range.low), range.high);
    const float ratio = round(largest / (bits == 4 ? kLargestE2m1 : kLargestE4m3));
    scale_code_ = power_of_two ? to_e8m0(ratio) : to_e4m3(ratio * gain_);
    if (!range.is_finite) scale_code_ = power_of_two ? 0xff : 0x7f;
    scale_ = power_of_two ? from_e8m0(scale_code_) : from_e4m3(scale_code_);
  }

  Byte scale_code() const { return scale_code_; }

  void pack(const float* values, Byte* packed) const {
    // The elements then keep only their signs.
    const bool vanishes = round_(scale_) == 0;
    pack_stream(bits_, packed, [&](int i) {
      const float element = vanishes ? values[i] * 0 : round_(values[i] / scale_) * gain_;
      return bits_ == 4 ? to_e2m1(element) : to_e4m3(element);
    });
  }

 private:
  int bits_;
  Round round_;
  float gain_, scale_;
  Byte scale_code_;
};

}  // namespace brazen::quant
