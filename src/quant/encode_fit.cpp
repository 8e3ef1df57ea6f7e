// Three steps. Each part gets the line that suits it best, from trial roundings that are each
// refined by least squares. The lines are rounded to multiples of the block's scale and offset,
// trying the neighbouring multiples too. Then the block's two numbers are fitted again.

#include "quant/encode_fit.h"

#include <array>
#include <cmath>

#include "quant/blocks.h"
#include "quant/encode_lanes.h"

namespace brazen::quant {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kLargestHalf = 65504;
constexpr float kSmallestHalf = 0x1p-24F;
/// Above what any type can hold (Q6_K reaches 2^28), and low enough for sums of squares.
constexpr float kLargestValue = 0x1p30F;
/// Far below the smallest step of any type. Smaller values count as zero.
constexpr float kSmallestValue = 0x1p-40F;

/// IQ4's levels are integers, so the nearest one changes only at multiples of a half.
constexpr int kIq4Cells = 2 * (iq4_level(15) - iq4_level(0)) + 1;
struct Iq4Cell {
  float level;
  int code;
};
constexpr auto kIq4Nearest = [] {
  std::array<Iq4Cell, kIq4Cells> cells{};
  int code = 0;
  for (int i = 0; i < kIq4Cells; ++i) {
    if (code < 15 && i + 2 * iq4_level(0) >= iq4_level(code) + iq4_level(code + 1)) ++code;
    cells[i] = {static_cast<float>(iq4_level(code)), code};
  }
  return cells;
}();

IntQuad iq4_cells(Quad steps) {
  return __builtin_convertvector((steps - static_cast<float>(iq4_level(0))) * 2, IntQuad);
}

/// Sums over values, where q is a value's level and r is what the line misses the value by.
struct Residuals {
  float rr = 0, qr = 0, r = 0, qq = 0, q = 0;
};

/// The least-squares problem for a change to a scale and an offset.
struct Normal {
  /// A part's scale and offset are these multiples of the ones being fitted.
  void add(const Residuals& sums, int count, double multiplier, double offset_multiplier) {
    scale_scale += multiplier * multiplier * sums.qq;
    scale_offset += multiplier * offset_multiplier * sums.q;
    offset_offset += offset_multiplier * offset_multiplier * count;
    scale_residual += multiplier * sums.qr;
    offset_residual += offset_multiplier * sums.r;
  }

  /// The best change to the scale, once the offset has changed by `offset`.
  Line step_with(float offset) const {
    if (scale_scale == 0) return {0, offset};
    return {static_cast<float>((scale_residual - offset * scale_offset) / scale_scale), offset};
  }

  Line step() const {
    const double determinant = scale_scale * offset_offset - scale_offset * scale_offset;
    if (determinant <= 0) return step_with(0);
    return step_with(static_cast<float>(
        (scale_scale * offset_residual - scale_offset * scale_residual) / determinant));
  }

  /// How much `step` lowers the squared error.
  double gain(Line step) const {
    const double scale = step.scale;
    const double offset = step.offset;
    return scale * (2 * scale_residual - scale * scale_scale - 2 * offset * scale_offset) +
           offset * (2 * offset_residual - offset * offset_offset);
  }

  double scale_scale = 0, scale_offset = 0, offset_offset = 0;
  double scale_residual = 0, offset_residual = 0;
};

/// The values that share one line.
class Part {
 public:
  Part(const Scheme& scheme, const float* block, int index)
      : scheme_(scheme), values_(block + index * scheme.part_length) {}

  /// Rounds each value to its nearest level on `line`.
  [[gnu::always_inline]] Residuals residuals(Line line) const {
    const float inverse = inverse_of(line);
    Quad rr{}, qr{}, r{}, qq{}, q{};
    for (int i = 0; i < scheme_.part_length; i += 4) {
      const Quad value = load_quad(values_ + i) - line.offset;
      const Quad level = nearest_level(in_range(value * inverse));
      const Quad miss = value - level * line.scale;
      rr += miss * miss;
      qr += level * miss;
      r += miss;
      qq += level * level;
      q += level;
    }
    return {sum_of(rr), sum_of(qr), sum_of(r), sum_of(qq), sum_of(q)};
  }

  void write_codes(Line line, Byte* codes) const {
    const float inverse = inverse_of(line);
    for (int i = 0; i < scheme_.part_length; i += 4) {
      const Quad steps = in_range((load_quad(values_ + i) - line.offset) * inverse);
      for (int lane = 0; lane < 4; ++lane) {
        codes[i + lane] = scheme_.iq4_levels
                              ? kIq4Nearest[iq4_cells(steps)[lane]].code
                              : static_cast<int>(rounded(steps)[lane]) - scheme_.lowest_level;
      }
    }
  }

  Line best_line() const {
    Range range = range_of(values_, scheme_.part_length);
    if (scheme_.offsets == Offsets::negative) range.low = std::min(range.low, 0.0F);
    Trial best;
    if (scheme_.offsets == Offsets::none) {
      search_through_zero(-range.low > range.high ? range.low : range.high, best);
    } else {
      search_with_offset(range, best);
    }
    consider(best.line, best);
    return best.line;
  }

 private:
  struct Trial {
    Line line;
    double error = kInfinity;
  };

  static float inverse_of(Line line) { return line.scale == 0 ? 0 : 1 / line.scale; }

  Quad in_range(Quad steps) const {
    return clamped(steps, static_cast<float>(scheme_.lowest_level),
                   static_cast<float>(scheme_.highest_level));
  }

  Quad nearest_level(Quad steps) const {
    if (!scheme_.iq4_levels) return rounded(steps);
    const IntQuad cells = iq4_cells(steps);
    return Quad{kIq4Nearest[cells[0]].level, kIq4Nearest[cells[1]].level,
                kIq4Nearest[cells[2]].level, kIq4Nearest[cells[3]].level};
  }

  /// Rounds on `line`, fits a line to those levels, and keeps it if it is the best so far.
  void consider(Line line, Trial& best) const {
    const Residuals sums = residuals(line);
    Normal normal;
    normal.add(sums, scheme_.part_length, 1, scheme_.offsets == Offsets::none ? 0 : 1);
    Line step = normal.step();
    if (scheme_.offsets == Offsets::negative && line.offset + step.offset > 0) {
      step = normal.step_with(-line.offset);
    }
    const double error = sums.rr - normal.gain(step);
    if (error < best.error) best = {{line.scale + step.scale, line.offset + step.offset}, error};
  }

  /// Puts the extreme value on the outermost level, and up to one level to either side of it. Exact
  /// placements come first so that they win ties.
  void search_through_zero(float extreme, Trial& best) const {
    constexpr float kIq4OuterGap = iq4_level(1) - iq4_level(0);
    for (const float shift : {0.0F, -0.2F, 0.2F, -0.4F, 0.4F, -0.6F, 0.6F, -0.9F, 0.9F}) {
      const float reach = shift * (scheme_.iq4_levels ? kIq4OuterGap : 1);
      consider({extreme / (static_cast<float>(scheme_.lowest_level) - reach)}, best);
      // Uneven levels are not their own mirror image, so the other sign rounds differently.
      if (scheme_.iq4_levels) {
        consider({extreme / (static_cast<float>(scheme_.highest_level) + reach)}, best);
      }
    }
  }

  /// Lets each extreme fall short of the outermost level, or overshoot it, by a part of a step.
  void search_with_offset(Range range, Trial& best) const {
    constexpr float kOvershoots[] = {0, -0.35F, 0.35F, 0.7F};
    for (const float below : kOvershoots) {
      for (const float above : kOvershoots) {
        const float steps = static_cast<float>(scheme_.highest_level) + below + above;
        const float scale = (range.high - range.low) / steps;
        consider({scale, range.low + below * scale}, best);
      }
    }
  }

  const Scheme& scheme_;
  const float* values_;
};

float to_half(float value) { return float16_t(std::clamp(value, -kLargestHalf, kLargestHalf)); }

/// The float16 of which `extreme` is the `multiplier`th multiple. Subnormals are coarse, and there
/// a unit that is too small would clip, so those round away from zero.
float unit_for(float extreme, int multiplier) {
  const float unit = extreme / static_cast<float>(multiplier);
  if (std::abs(unit) >= 0x1p-14F) return to_half(unit);
  return std::copysign(std::ceil(std::abs(unit) / kSmallestHalf) * kSmallestHalf, unit);
}

Line units_for(const Scheme& scheme, const Line* lines) {
  Line extreme;
  for (int p = 0; p < scheme.parts; ++p) {
    if (std::abs(lines[p].scale) > std::abs(extreme.scale)) extreme.scale = lines[p].scale;
    if (std::abs(lines[p].offset) > std::abs(extreme.offset)) extreme.offset = lines[p].offset;
  }
  const int outermost =
      scheme.lowest_multiplier < 0 ? scheme.lowest_multiplier : scheme.highest_multiplier;
  return {unit_for(extreme.scale, outermost), unit_for(extreme.offset, outermost)};
}

/// The allowed multiples of `unit` around `target`, inclusive.
std::pair<int, int> multiples_near(const Scheme& scheme, float target, float unit) {
  const auto low = static_cast<float>(scheme.lowest_multiplier);
  const auto high = static_cast<float>(scheme.highest_multiplier);
  const auto nearest =
      static_cast<int>(rounded(clamped((unit == 0 ? 0 : target / unit) - Quad{}, low, high))[0]);
  if (unit == 0) return {nearest, nearest};
  return {std::max(nearest - 1, scheme.lowest_multiplier),
          std::min(nearest + 1, scheme.highest_multiplier)};
}

Line multiple_of(Line units, int multiplier, int offset_multiplier) {
  return {units.scale * static_cast<float>(multiplier),
          units.offset * static_cast<float>(offset_multiplier)};
}

void choose_multipliers(const Scheme& scheme, const float* values, const Line* lines, Line units,
                        Fit& fit) {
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
Line refitted_units(const Scheme& scheme, const float* values, const Fit& fit, Line units) {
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

}  // namespace

Fit fit_block(const Scheme& scheme, const float* values) {
  Fit fit{};
  float tamed[kMaxGroupSize];
  Quad poison{};  // Zero times anything that is not finite is NaN.
  for (int i = 0; i < scheme.parts * scheme.part_length; i += 4) {
    const Quad quad = load_quad(values + i);
    poison += quad * 0;
    const Quad bounded = clamped(quad, -kLargestValue, kLargestValue);
    const Quad kept = bounded > kSmallestValue || bounded < -kSmallestValue ? bounded : Quad{};
    std::memcpy(tamed + i, &kept, sizeof(kept));
  }
  if (std::isnan(sum_of(poison))) {
    fit.scale = std::numeric_limits<float>::quiet_NaN();
    return fit;
  }

  Line lines[kMaxParts];
  for (int p = 0; p < scheme.parts; ++p) lines[p] = Part(scheme, tamed, p).best_line();
  Line units = units_for(scheme, lines);
  choose_multipliers(scheme, tamed, lines, units, fit);
  units = refitted_units(scheme, tamed, fit, units);

  fit.scale = units.scale;
  fit.offset = units.offset;
  for (int p = 0; p < scheme.parts; ++p) {
    const Line line = multiple_of(units, fit.multipliers[p], fit.offset_multipliers[p]);
    Part(scheme, tamed, p).write_codes(line, fit.codes + p * scheme.part_length);
  }
  return fit;
}

}  // namespace brazen::quant
