#pragma once

// The search behind every GGUF encoder. It knows the numbers in a block, but not their layout.
//
// Each part gets the scale and bias that suit it best. Those are rounded to multiples of the
// block's scale and bias, trying the neighbouring multiples too. Then the block's two numbers are
// fitted again.

#include "quant/encode_part.h"

namespace brazen::quant {

inline constexpr float kLargestHalf = 65504;
inline constexpr HalfBits kHalfNan = 0x7e00;
inline constexpr float kSmallestHalf = 0x1p-24F;
/// Above what any type can hold (Q6_K reaches 2^28), and low enough for sums of squares.
inline constexpr float kLargestValue = 0x1p30F;
/// Far below the smallest step of any type. Smaller values count as zero.
inline constexpr float kSmallestValue = 0x1p-40F;

inline constexpr int kMaxParts = 16;

struct Fit {
  HalfBits scale, bias;
  int multipliers[kMaxParts];
  int bias_multipliers[kMaxParts];
  Byte codes[kMaxGroupSize];  ///< Counted from the lowest level.
};

inline float to_half(float value) {
  return from_half(half_bits(lesser(greater(value, -kLargestHalf), kLargestHalf)));
}

/// The float16 of which `extreme` is the `multiplier`th multiple. Subnormals are coarse, and there
/// a unit that is too small would clip, so those round away from zero.
inline float unit_for(float extreme, int multiplier) {
  const float unit = extreme / static_cast<float>(multiplier);
  if (fabsf(unit) >= 0x1p-14F) return to_half(unit);
  return copysignf(ceilf(fabsf(unit) / kSmallestHalf) * kSmallestHalf, unit);
}

inline ScaleBias units_for(const Scheme& scheme, const ScaleBias* of_parts) {
  ScaleBias extreme;
  for (int p = 0; p < scheme.parts; ++p) {
    if (fabsf(of_parts[p].scale) > fabsf(extreme.scale)) extreme.scale = of_parts[p].scale;
    if (fabsf(of_parts[p].bias) > fabsf(extreme.bias)) extreme.bias = of_parts[p].bias;
  }
  const int outermost =
      scheme.lowest_multiplier < 0 ? scheme.lowest_multiplier : scheme.highest_multiplier;
  return {unit_for(extreme.scale, outermost), unit_for(extreme.bias, outermost)};
}

struct Multiples {
  int first, last;
};

/// The allowed multiples of `unit` around `target`, inclusive.
inline Multiples multiples_near(const Scheme& scheme, float target, float unit) {
  const auto low = static_cast<float>(scheme.lowest_multiplier);
  const auto high = static_cast<float>(scheme.highest_multiplier);
  const auto nearest =
      static_cast<int>(rounded(clamped((unit == 0 ? 0 : target / unit) - Quad{}, low, high))[0]);
  if (unit == 0) return {nearest, nearest};
  return {greater(nearest - 1, scheme.lowest_multiplier),
          lesser(nearest + 1, scheme.highest_multiplier)};
}

inline ScaleBias multiple_of(ScaleBias units, int multiplier, int bias_multiplier) {
  return {units.scale * static_cast<float>(multiplier),
          units.bias * static_cast<float>(bias_multiplier)};
}

inline void choose_multipliers(const Scheme& scheme, const Sample& sample,
                               const ScaleBias* of_parts, ScaleBias units, Fit& fit) {
  for (int p = 0; p < scheme.parts; ++p) {
    const Part part(scheme, sample, p);
    const auto [first, last] = multiples_near(scheme, of_parts[p].scale, units.scale);
    const auto [first_bias, last_bias] = multiples_near(scheme, of_parts[p].bias, units.bias);
    float least = kInfinity;
    for (int multiplier = first; multiplier <= last; ++multiplier) {
      for (int bias = first_bias; bias <= last_bias; ++bias) {
        const float error = part.residuals(multiple_of(units, multiplier, bias)).rr;
        if (error >= least) continue;
        least = error;
        fit.multipliers[p] = multiplier;
        fit.bias_multipliers[p] = bias;
      }
    }
  }
}

/// The units that suit the multipliers best, unless rounding them to float16 undoes the gain.
inline ScaleBias refitted_units(const Scheme& scheme, const Sample& sample, const Fit& fit,
                                ScaleBias units) {
  Normal normal;
  for (int p = 0; p < scheme.parts; ++p) {
    const ScaleBias scale_bias = multiple_of(units, fit.multipliers[p], fit.bias_multipliers[p]);
    normal.add(Part(scheme, sample, p).residuals(scale_bias), fit.multipliers[p],
               scheme.biases == Biases::none ? 0 : fit.bias_multipliers[p]);
  }
  const ScaleBias step = normal.step();
  const ScaleBias moved{to_half(units.scale + step.scale), to_half(units.bias + step.bias)};
  return normal.gain({moved.scale - units.scale, moved.bias - units.bias}) > 0 ? moved : units;
}

/// What brings the greatest of the importances to 1.
inline float gain_for(const float* importance, int count) {
  constexpr float kLimit = 0x1p120F;
  return 1 / lesser(greater(extremes_of(importance, count).range().high, 1 / kLimit), kLimit);
}

/// `importance` may be null. `tamed` is room for a copy of the values, and may be where they are.
inline Fit fit_block(const Scheme& scheme, const float* values, const float* importance,
                     float* tamed) {
  Fit fit{};
  bool is_finite = true;
  for (int i = 0; i < scheme.parts * scheme.part_length; ++i) {
    const float size = fabsf(values[i]);
    is_finite &= size < kInfinity;
    tamed[i] = size > kSmallestValue ? copysignf(lesser(size, kLargestValue), values[i]) : 0;
  }
  if (!is_finite) {
    fit.scale = kHalfNan;
    return fit;
  }

  Sample sample{tamed, importance};
  if (importance != nullptr) sample.gain = gain_for(importance, scheme.parts * scheme.part_length);
  ScaleBias of_parts[kMaxParts];
  for (int p = 0; p < scheme.parts; ++p) of_parts[p] = Part(scheme, sample, p).best_scale_bias();
  ScaleBias units = units_for(scheme, of_parts);
  choose_multipliers(scheme, sample, of_parts, units, fit);
  units = refitted_units(scheme, sample, fit, units);

  fit.scale = half_bits(units.scale);
  fit.bias = half_bits(units.bias);
  for (int p = 0; p < scheme.parts; ++p) {
    const ScaleBias scale_bias = multiple_of(units, fit.multipliers[p], fit.bias_multipliers[p]);
    Part(scheme, sample, p).write_codes(scale_bias, fit.codes + p * scheme.part_length);
  }
  return fit;
}

}  // namespace brazen::quant
