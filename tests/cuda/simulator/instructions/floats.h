#pragma once

#include "ptx/opcode.h"

namespace simulator {

enum class Rounding { nearest, zero, down, up, nearest_away };

/// Takes .rn, .rz, .rm, .rp or .rna. The default is the first.
Rounding take_rounding(Opcode& opcode);
/// Makes the host's arithmetic round that way during the action.
Action with_rounding(Rounding rounding, Action action);

inline float as_f32(u64 bits) { return std::bit_cast<float>(u32(bits)); }
inline double as_f64(u64 bits) { return std::bit_cast<double>(bits); }
inline u64 bits_of(double value) { return std::bit_cast<u64>(value); }
/// A GPU makes only one NaN of 32 bits.
inline u64 bits_of(float value) { return value == value ? std::bit_cast<u32>(value) : 0x7FFFFFFF; }
/// Replaces a subnormal f32 with a zero of its sign.
inline u64 flushed(u64 bits) { return bits & 0x7F800000 ? bits : bits & 0x80000000; }

/// The value of every f16.
const float* half_values();
/// The value of the low bits, as a float of any kind.
double widen(Kind kind, u64 bits);
/// The bits of a rounded value. With `saturate` an overflow gives the largest finite number.
u64 narrow(Kind kind, double value, Rounding rounding = Rounding::nearest, bool saturate = false);

/// `widen` and `narrow` for one element of every lane, faster for the common kinds. Narrowing
/// rounds to nearest, and adds its bits to `result`.
using Values = std::array<double, kLanes>;
Values widen_row(Kind kind, const Row& bits, int shift);
void narrow_row(Kind kind, const Values& values, int shift, Row& result);

/// What .sat and .relu do to a result.
struct Clamp {
  explicit Clamp(Opcode& opcode) : unit(opcode.has("sat")), relu(opcode.has("relu")) {}
  double operator()(double x) const {
    if (unit) return x > 0 ? (x < 1 ? x : 1) : 0;
    return relu && x <= 0 ? 0 : x;
  }

  bool unit;
  bool relu;
};

}  // namespace simulator
