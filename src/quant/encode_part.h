#pragma once

// The search for the scale and bias that suit one part of a GGUF block, from trial roundings that
// are each refined by least squares.

#include "quant/blocks.h"
#include "quant/encode_lanes.h"

namespace brazen::quant {

enum class Biases : uint8_t {
  none,
  any,
  negative,  ///< Parts share the sign of the block's bias, and weights straddle zero.
};

/// A block is cut into parts, and a value in part p is
///
///   scale * multipliers[p] * level + bias * bias_multipliers[p]
///
/// with a float16 scale and bias, and integers for the rest.
struct Scheme {
  int lowest_level, highest_level;
  Biases biases = Biases::none;
  int part_length = 32;
  int parts = 1;
  int lowest_multiplier = 1, highest_multiplier = 1;
  bool iq4_levels = false;  ///< The levels are `iq4_level`'s, rather than every integer.
};

/// IQ4's levels are integers, so the nearest one changes only at multiples of a half.
inline constexpr int kIq4Cells = 2 * (iq4_level(15) - iq4_level(0)) + 1;
struct Iq4Cell {
  float level;
  int code;
};
struct Iq4Cells {
  const Iq4Cell& operator[](int i) const { return cells[i]; }
  Iq4Cell cells[kIq4Cells];
};
inline constexpr auto kIq4Nearest = [] {
  Iq4Cells table{};
  int code = 0;
  for (int i = 0; i < kIq4Cells; ++i) {
    if (code < 15 && i + 2 * iq4_level(0) >= iq4_level(code) + iq4_level(code + 1)) ++code;
    table.cells[i] = {static_cast<float>(iq4_level(code)), code};
  }
  return table;
}();

inline IntQuad iq4_cells(Quad steps) {
  return truncated((steps - static_cast<float>(iq4_level(0))) * 2);
}

/// Weighted sums over values, where q is a value's level and r is what the fit misses the value by.
struct Residuals {
  float rr = 0, qr = 0, r = 0, qq = 0, q = 0, ones = 0;
};

/// The least-squares problem for a change to a scale and a bias.
struct Normal {
  /// A part's scale and bias are these multiples of the ones being fitted.
  void add(const Residuals& sums, double multiplier, double bias_multiplier) {
    scale_scale += multiplier * multiplier * sums.qq;
    scale_bias += multiplier * bias_multiplier * sums.q;
    bias_bias += bias_multiplier * bias_multiplier * sums.ones;
    scale_residual += multiplier * sums.qr;
    bias_residual += bias_multiplier * sums.r;
  }

  /// The best change to the scale, once the bias has changed by `bias`.
  ScaleBias step_with(float bias) const {
    if (scale_scale == 0) return {0, bias};
    return {static_cast<float>((scale_residual - bias * scale_bias) / scale_scale), bias};
  }

  ScaleBias step() const {
    const double determinant = scale_scale * bias_bias - scale_bias * scale_bias;
    // Where nearly all the weight is on one level, the sums' rounding would decide the step.
    if (determinant <= 0x1p-16 * scale_scale * bias_bias) return step_with(0);
    return step_with(static_cast<float>(
        (scale_scale * bias_residual - scale_bias * scale_residual) / determinant));
  }

  /// How much `step` lowers the squared error.
  double gain(ScaleBias step) const {
    const double scale = step.scale;
    const double bias = step.bias;
    return scale * (2 * scale_residual - scale * scale_scale - 2 * bias * scale_bias) +
           bias * (2 * bias_residual - bias * bias_bias);
  }

  double scale_scale = 0, scale_bias = 0, bias_bias = 0;
  double scale_residual = 0, bias_residual = 0;
};

/// The values of one block, and how much the squared error of each counts.
struct Sample {
  const float* values;
  const float* importance = nullptr;  ///< Of each value, if that is known.
  float gain = 1;                     ///< Brings the greatest importance to 1.
};

/// No value counts for less than this beside the most important of its block.
inline constexpr float kLeastImportance = 0x1p-16F;
inline constexpr int kMaxPartLength = 32;

/// The values that share one scale and bias.
class Part {
 public:
  Part(const Scheme& scheme, const Sample& block, int index)
      : scheme_(scheme),
        values_(block.values + index * scheme.part_length),
        has_importance_(block.importance != nullptr) {
    const float emphasis = has_importance_ ? 0 : emphasis_on_squares();
    Quad total{};
    for (int i = 0; i < scheme.part_length; i += 4) {
      const Quad value = load_quad(values_ + i);
      Quad weight = 1.0F + emphasis * value * value;
      if (has_importance_) {
        const Quad importance = load_quad(block.importance + index * scheme.part_length + i);
        weight = clamped(importance * block.gain, kLeastImportance, 1);
      }
      weights_[i / 4] = weight;
      total += weight;
    }
    total_weight_ = sum_of(total);
  }

  /// Rounds each value to its nearest level under `scale_bias`.
  __attribute__((always_inline)) Residuals residuals(ScaleBias scale_bias) const {
    const float inverse = inverse_of(scale_bias);
    Quad rr{}, qr{}, r{}, qq{}, q{};
    for (int i = 0; i < scheme_.part_length; i += 4) {
      const Quad value = load_quad(values_ + i) - scale_bias.bias;
      const Quad level = nearest_level(in_range(value * inverse));
      const Quad miss = value - level * scale_bias.scale;
      const Quad weighted_miss = weights_[i / 4] * miss;
      const Quad weighted_level = weights_[i / 4] * level;
      rr += weighted_miss * miss;
      qr += weighted_miss * level;
      r += weighted_miss;
      qq += weighted_level * level;
      q += weighted_level;
    }
    return {sum_of(rr), sum_of(qr), sum_of(r), sum_of(qq), sum_of(q), total_weight_};
  }

  void write_codes(ScaleBias scale_bias, Byte* codes) const {
    const float inverse = inverse_of(scale_bias);
    for (int i = 0; i < scheme_.part_length; i += 4) {
      const Quad steps = in_range((load_quad(values_ + i) - scale_bias.bias) * inverse);
      for (int lane = 0; lane < 4; ++lane) {
        codes[i + lane] = scheme_.iq4_levels
                              ? kIq4Nearest[iq4_cells(steps)[lane]].code
                              : static_cast<int>(rounded(steps)[lane]) - scheme_.lowest_level;
      }
    }
  }

  ScaleBias best_scale_bias() const {
    Range range = extremes_of(values_, scheme_.part_length).range();
    if (scheme_.biases == Biases::negative) range.low = lesser(range.low, 0.0F);
    Trial best;
    if (scheme_.biases == Biases::none) {
      search_through_zero(-range.low > range.high ? range.low : range.high, best);
    } else {
      search_with_bias(range, best);
    }
    consider(best.scale_bias, best);
    return best.scale_bias;
  }

 private:
  struct Trial {
    ScaleBias scale_bias;
    double error = kInfinity;
  };

  static float inverse_of(ScaleBias scale_bias) {
    return scale_bias.scale == 0 ? 0 : 1 / scale_bias.scale;
  }

  /// Without a bias, plain least squares would clip the largest value to gain on the others. A
  /// model suffers more from that than the error shows, so a value of twice the mean square counts
  /// double.
  float emphasis_on_squares() const {
    if (scheme_.biases != Biases::none) return 0;
    Quad squares{};
    for (int i = 0; i < scheme_.part_length; i += 4)
      squares += load_quad(values_ + i) * load_quad(values_ + i);
    const float sum = sum_of(squares);
    return sum == 0 ? 0 : static_cast<float>(scheme_.part_length) / (2 * sum);
  }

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

  /// Rounds with `scale_bias`, fits another to those levels, and keeps that if it is the best so
  /// far.
  void consider(ScaleBias scale_bias, Trial& best) const {
    const Residuals sums = residuals(scale_bias);
    Normal normal;
    normal.add(sums, 1, scheme_.biases == Biases::none ? 0 : 1);
    ScaleBias step = normal.step();
    if (scheme_.biases == Biases::negative && scale_bias.bias + step.bias > 0) {
      step = normal.step_with(-scale_bias.bias);
    }
    const double error = sums.rr - normal.gain(step);
    if (error < best.error)
      best = {{scale_bias.scale + step.scale, scale_bias.bias + step.bias}, error};
  }

  /// Puts the extreme value on the outermost level, and up to one level to either side of it. Exact
  /// placements come first so that they win ties. Uneven importance repays more trials.
  void search_through_zero(float extreme, Trial& best) const {
    constexpr float kIq4OuterGap = iq4_level(1) - iq4_level(0);
    constexpr float kShifts[] = {0.0F, -0.2F, 0.2F, -0.4F, 0.4F, -0.6F,  0.6F,  -0.9F, 0.9F, -0.1F,
                                 0.1F, -0.3F, 0.3F, -0.5F, 0.5F, -0.75F, 0.75F, 1.2F,  1.5F, 2.0F};
    for (int i = 0; i < (has_importance_ ? 20 : 9); ++i) {
      const float reach = kShifts[i] * (scheme_.iq4_levels ? kIq4OuterGap : 1);
      consider({extreme / (static_cast<float>(scheme_.lowest_level) - reach)}, best);
      // Uneven levels are not their own mirror image, so the other sign rounds differently.
      if (scheme_.iq4_levels) {
        consider({extreme / (static_cast<float>(scheme_.highest_level) + reach)}, best);
      }
    }
  }

  /// Lets each extreme fall short of the outermost level, or overshoot it, by a part of a step.
  void search_with_bias(Range range, Trial& best) const {
    constexpr float kOvershoots[] = {0, -0.35F, 0.35F, 0.7F, -0.6F, 0.15F};
    const int count = has_importance_ ? 6 : 4;
    for (int i = 0; i < count; ++i) {
      for (int j = 0; j < count; ++j) {
        const float below = kOvershoots[i];
        const float above = kOvershoots[j];
        const float steps = static_cast<float>(scheme_.highest_level) + below + above;
        const float scale = (range.high - range.low) / steps;
        consider({scale, range.low + below * scale}, best);
      }
    }
  }

  const Scheme& scheme_;
  const float* values_;
  bool has_importance_;
  Quad weights_[kMaxPartLength / 4];
  float total_weight_;
};

}  // namespace brazen::quant
