#include "instructions/floats.h"

#include <cfenv>
#include <cmath>

namespace simulator {
namespace {

struct Format {
  int exponent_bits;
  int fraction_bits;
  bool has_infinity = true;

  int min_exponent() const { return 2 - (1 << (exponent_bits - 1)); }
  u64 sign() const { return u64{1} << (exponent_bits + fraction_bits); }
  u64 nan() const { return sign() - 1; }
  u64 largest() const { return (has_infinity ? sign() - (u64{1} << fraction_bits) : nan()) - 1; }
};

// In the order of Kind, from f32.
constexpr Format kFormats[] = {{8, 23}, {8, 10}, {5, 10}, {8, 7}, {4, 3, false}, {5, 2}};
// A tf32 sits at the top of an f32.
constexpr int kTf32Padding = 13;

Format format_of(Kind kind) { return kFormats[int(kind) - int(Kind::f32)]; }

double value_of(Format format, u64 bits) {
  const u64 magnitude = bits & format.nan();
  const int exponent = magnitude >> format.fraction_bits;
  const u64 fraction = magnitude & low_bits(format.fraction_bits);
  double value = std::ldexp(exponent ? fraction + (u64{1} << format.fraction_bits) : fraction * 2,
                            exponent - 1 + format.min_exponent() - format.fraction_bits);
  if (magnitude > format.largest()) value = format.has_infinity && !fraction ? INFINITY : NAN;
  return bits & format.sign() ? -value : value;
}

u64 rounded(Format format, double value, Rounding rounding, bool saturate) {
  if (value != value) return format.nan();
  const u64 bits = bits_of(value);
  const bool negative = bits >> 63;
  const int biased = bits >> 52 & 0x7FF;
  const u64 significand = (bits & low_bits(52)) | u64{biased != 0} << 52;
  const int exponent = std::max(biased - 1023, format.min_exponent());
  const int shift = std::min(52 - format.fraction_bits + exponent - (biased - 1023), 60);
  const u64 half = u64{1} << (shift - 1);
  const bool nearest = rounding == Rounding::nearest || rounding == Rounding::nearest_away;
  const bool outward = rounding == (negative ? Rounding::down : Rounding::up);
  u64 increment = outward ? 2 * half - 1 : 0;
  if (nearest) increment = half - (rounding == Rounding::nearest && !(significand >> shift & 1));
  u64 magnitude = (u64(exponent - format.min_exponent()) << format.fraction_bits) +
                  ((significand + increment) >> shift);
  if (magnitude > format.largest()) {
    magnitude = format.largest() + (!saturate && (nearest || outward || biased == 0x7FF));
  }
  return magnitude | (negative ? format.sign() : 0);
}

// Adding and taking off a large power of two rounds to the format's spacing. Scaling then lines an
// f32's exponent up with the format's.
template <Kind kind>
u64 nearest_half(double value) {
  constexpr bool brain = kind == Kind::bf16;
  constexpr double lowest = brain ? 0x1p-126 : 0x1p-14, overflow = brain ? 0x1p128 : 0x1p16;
  const double magnitude = std::fabs(value) < overflow ? std::fabs(value) : overflow;
  const double binade = as_f64(bits_of(magnitude) & ~low_bits(52));
  const double large = (binade < lowest ? lowest : binade) * (brain ? 0x1p45 : 0x1p42);
  const float scaled = (magnitude + large - large) * (0x1p-126 / lowest);
  const u64 bits =
      std::bit_cast<u32>(scaled) >> (brain ? 16 : 13) | (bits_of(value) >> 48 & 0x8000);
  return value == value ? bits : 0x7FFF;
}

}  // namespace

Rounding take_rounding(Opcode& opcode) {
  return Rounding(std::max(opcode.choice({"rn", "rz", "rm", "rp", "rna"}), 0));
}

Action with_rounding(Rounding rounding, Action action) {
  if (rounding == Rounding::nearest) return action;
  const int mode = rounding == Rounding::zero   ? FE_TOWARDZERO
                   : rounding == Rounding::down ? FE_DOWNWARD
                                                : FE_UPWARD;
  return [mode, action](Warp& warp, const Instruction& instruction, Mask mask) {
    std::fesetround(mode);
    action(warp, instruction, mask);
    std::fesetround(FE_TONEAREST);
  };
}

const float* half_values() {
  static const float* const values = [] {
    static float table[1 << 16];
    for (u64 bits = 0; bits < 1 << 16; ++bits) table[bits] = value_of(format_of(Kind::f16), bits);
    return table;
  }();
  return values;
}

double widen(Kind kind, u64 bits) {
  if (kind == Kind::f32) return as_f32(bits);
  if (kind == Kind::bf16) return as_f32(bits << 16);
  if (kind == Kind::f16) return half_values()[bits & 0xFFFF];
  if (kind == Kind::f64) return as_f64(bits);
  if (kind == Kind::tf32) return as_f32(bits & ~low_bits(kTf32Padding));
  return value_of(format_of(kind), bits);
}

u64 narrow(Kind kind, double value, Rounding rounding, bool saturate) {
  if (kind == Kind::f64) return bits_of(value);
  if (kind == Kind::f32 && rounding == Rounding::nearest) return bits_of(float(value));
  const u64 bits = rounded(format_of(kind), value, rounding, saturate);
  return kind == Kind::tf32 ? bits << kTf32Padding : bits;
}

Values widen_row(Kind kind, const Row& bits, int shift) {
  const auto each = [&](auto f) {
    Values values;
    for (int i = 0; i < kLanes; ++i) values[i] = f(bits[i] >> shift);
    return values;
  };
  if (kind == Kind::f64) return each([](u64 x) { return as_f64(x); });
  if (kind == Kind::f32) return each([](u64 x) { return as_f32(x); });
  if (kind == Kind::bf16) return each([](u64 x) { return as_f32(x << 16); });
  if (kind == Kind::f16) return each([table = half_values()](u64 x) { return table[x & 0xFFFF]; });
  return each([=](u64 x) { return widen(kind, x); });
}

void narrow_row(Kind kind, const Values& values, int shift, Row& result) {
  const auto each = [&](auto f) {
    for (int i = 0; i < kLanes; ++i) result[i] |= f(values[i]) << shift;
  };
  if (kind == Kind::f64) return each([](double x) { return bits_of(x); });
  if (kind == Kind::f32) return each([](double x) { return bits_of(float(x)); });
  if (kind == Kind::bf16) return each([](double x) { return nearest_half<Kind::bf16>(x); });
  if (kind == Kind::f16) return each([](double x) { return nearest_half<Kind::f16>(x); });
  each([=](double x) { return narrow(kind, x); });
}

}  // namespace simulator
