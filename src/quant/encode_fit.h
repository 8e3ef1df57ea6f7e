#pragma once

// The search behind every GGUF encoder. It knows the numbers in a block, but not their layout.
//
// Each part gets the line that suits it best. The lines are rounded to multiples of the block's
// scale and offset, trying the neighbouring multiples too. Then the block's two numbers are fitted
// again.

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
  HalfBits scale, offset;
  int multipliers[kMaxParts];
  int offset_multipliers[kMaxParts];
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

inline Line units_for(const Scheme& scheme, const Line* lines) {
  Line extreme;
  for (int p = 0; p < scheme.parts; ++p) {
    if (fabsf(lines[p].scale) > fabsf(extreme.scale)) extreme.scale = lines[p].scale;
    if (fabsf(lines[p].offset) > fabsf(extreme.offset)) extreme.offset = lines[p].offset;
  }
  const int outermost =
      scheme.lowest_multiplier < 0 ? scheme.lowest_multiplier : scheme.highest_multiplier;
  return {unit_for(extreme.scale, outermost), unit_for(extreme.offset, outermost)};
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

inline Line multiple_of(Line units, int multiplier, int offset_multiplier) {
  return {units.scale * static_cast<float>(multiplier),
          units.offset * static_cast<float>(offset_multiplier)};
}

inline void choose_multipliers(const Scheme& scheme, const float* values, const Line* lines,
                               Line units, Fit& fit) {
  for (int p = 0; p < scheme.parts; ++p) {
    const Part part(scheme, values, p);
    const auto [first, last] = multiples_near(scheme, lines[p].scale, units.scale);
    const auto [first_offset, last_offset] = multiples_near(scheme, lines[p].offset, units.offset);
    float least = kInfinity;
    for (int multiplier = first; multiplier <= last; ++multiplier) {
      for (int offset = first_offset; offset <= last_offset; ++offset) {
        const float error = part.residuals(multiple_of(units, multiplier, offset)).rr;
        if (error >= least) continue;
        least = error;
        fit.multipliers[p] = multiplier;
        fit.offset_multipliers[p] = offset;
      }
    }
  }
}

/// The units that suit the multipliers best, unless rounding them to float16 undoes the gain.
inline Line refitted_units(const Scheme& scheme, const float* values, const Fit& fit, Line units) {
  Normal normal;
  for (int p = 0; p < scheme.parts; ++p) {
    const Line line = multiple_of(units, fit.multipliers[p], fit.offset_multipliers[p]);
    normal.add(Part(scheme, values, p).residuals(line), scheme.part_length, fit.multipliers[p],
               scheme.offsets == Offsets::none ? 0 : fit.offset_multipliers[p]);
  }
  const Line step = normal.step();
  const Line moved{to_half(units.scale + step.scale), to_half(units.offset + step.offset)};
  return normal.gain({moved.scale - units.scale, moved.offset - units.offset}) > 0 ? moved : units;
}

/// `tamed` is room for a copy of the values, and may be where they are.
inline Fit fit_block(const Scheme& scheme, const float* values, float* tamed) {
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

  Line lines[kMaxParts];
  for (int p = 0; p < scheme.parts; ++p) lines[p] = Part(scheme, tamed, p).best_line();
  Line units = units_for(scheme, lines);
  choose_multipliers(scheme, tamed, lines, units, fit);
  units = refitted_units(scheme, tamed, fit, units);

  fit.scale = half_bits(units.scale);
  fit.offset = half_bits(units.offset);
  for (int p = 0; p < scheme.parts; ++p) {
    const Line line = multiple_of(units, fit.multipliers[p], fit.offset_multipliers[p]);
    Part(scheme, tamed, p).write_codes(line, fit.codes + p * scheme.part_length);
  }
  return fit;
}

}  // namespace brazen::quant
