// cvt, between all types.

#include <cmath>

#include "instructions/floats.h"
#include "instructions/lanewise.h"

namespace simulator {
namespace {

// Holds every 64-bit integer exactly.
using Wide = long double;

u64 clamped(Wide value, Integer type) {
  const u64 highest = type.mask ^ type.sign;
  if (value >= Wide(highest)) return highest;
  if (value <= -Wide(type.sign)) return -type.sign;
  return value < 0 ? u64(i64(value)) : u64(value);
}

Wide integer_value(u64 bits, Integer type) {
  return type.sign ? Wide(i64(type(bits))) : Wide(type(bits));
}

// Reads a float operand, and applies .ftz and .rni, .rzi, .rmi or .rpi.
struct FloatSource {
  explicit FloatSource(Opcode& opcode)
      : kind(opcode.type(1).kind),
        flush(opcode.has("ftz") && kind == Kind::f32),
        whole(opcode.choice({"rni", "rzi", "rmi", "rpi"})) {}

  double operator()(u64 bits) const {
    const double x = widen(kind, flush ? flushed(bits) : bits);
    if (whole < 0) return x;
    return whole == 0   ? std::nearbyint(x)
           : whole == 1 ? std::trunc(x)
           : whole == 2 ? std::floor(x)
                        : std::ceil(x);
  }

  Kind kind;
  bool flush;
  int whole;
};

Action between_integers(Opcode& opcode) {
  const Integer to(opcode.type(0)), from(opcode.type(1));
  if (!opcode.has("sat")) return lanewise(opcode, [=](u64 a) { return to(from(a)); });
  return lanewise(opcode, [=](u64 a) { return clamped(integer_value(a, from), to); });
}

// cvt.pack.sat shifts two clamped bytes into a third operand, or joins two halves.
Action pack_integers(Opcode& opcode) {
  opcode.ignore({"sat"});
  const Integer to(opcode.type(0));
  const int bits = opcode.type(0).bits;
  const auto pair = [=](u64 a, u64 b) {
    return (clamped(int(a), to) & to.mask) << bits | (clamped(int(b), to) & to.mask);
  };
  if (bits == 16) return lanewise(opcode, pair);
  return lanewise(opcode, [=](u64 a, u64 b, u64 c) { return c << 16 | pair(a, b); });
}

Action float_to_integer(Opcode& opcode) {
  opcode.ignore({"sat"});
  const Integer to(opcode.type(0));
  const FloatSource source(opcode);
  // NaN becomes zero unless either type has 64 bits.
  const bool wide = source.kind == Kind::f64 || opcode.type(0).bits == 64;
  const u64 for_nan = wide ? to(u64{1} << (opcode.type(0).bits - 1)) : 0;
  return lanewise(opcode, [=](u64 a) {
    const double x = source(a);
    return x == x ? clamped(x, to) : for_nan;
  });
}

Action integer_to_float(Opcode& opcode) {
  opcode.ignore({"ftz"});
  const Kind kind = opcode.type(0).kind;
  const Integer from(opcode.type(1));
  const Rounding rounding = take_rounding(opcode);
  const Clamp clamp(opcode);
  if (opcode.type(1).bits < 64) {
    return lanewise(opcode, [=](u64 a) { return narrow(kind, clamp(i64(from(a))), rounding); });
  }
  return with_rounding(
      rounding, lanewise(opcode, [=](u64 a) {
        const Wide x = integer_value(a, from);
        return narrow(kind, clamp(kind == Kind::f32 ? double(float(x)) : double(x)), rounding);
      }));
}

// The common case, with no modifier but .rn. The first operand goes to the upper half of a pair.
Action to_nearest(Type to, Type from) {
  return [=](Warp& warp, const Instruction& instruction, Mask mask) {
    const auto& operands = instruction.operands;
    Row result{};
    for (int i = 0; i < to.count; ++i) {
      const Values values = widen_row(from.kind, warp.row(operands[to.count - i]), 0);
      narrow_row(to.kind, values, i * to.bits, result);
    }
    warp.write(operands[0].reg, result, mask);
  };
}

// A NaN with the sign of `nan`, and as much of its payload as fits.
u64 same_nan(Type to, double nan) {
  const u64 infinity = narrow(to.kind, INFINITY);
  const u64 payload = (bits_of(nan) & low_bits(52)) >> (52 - std::countr_zero(infinity));
  const u64 quiet = (infinity & -infinity) / 2;
  return infinity | payload | quiet | bits_of(nan) >> 63 << (to.bits - 1);
}

Action between_floats(Opcode& opcode) {
  const Type to = opcode.type(0), from = opcode.type(1);
  if (to.kind == Kind::bf16 || to.kind == Kind::tf32) opcode.require_arch(80);
  if (to.bits == 8 || from.bits == 8) opcode.require_arch(89);
  const FloatSource source(opcode);
  const Rounding rounding = take_rounding(opcode);
  const Clamp clamp(opcode);
  const bool saturate = opcode.has("satfinite");
  const bool flush = opcode.has("ftz") && to.kind == Kind::f32;
  const bool plain = !source.flush && !flush && !saturate && !clamp.unit && !clamp.relu;
  if (plain && from.kind == Kind::bf16 && to.kind == Kind::f32) {
    return lanewise(opcode, [](u64 a) { return a << 16; });
  }
  const bool keeps_nan = from.bits == 64 && to.bits < 64;
  if (plain && !keeps_nan && source.whole < 0 && rounding == Rounding::nearest && from.count == 1) {
    return to_nearest(to, from);
  }
  const auto one = [=](u64 a) {
    const double x = clamp(source(a));
    if (to.kind == Kind::tf32 && x != x) return a & 0xFFFFE000;
    if (keeps_nan && x != x) return same_nan(to, x);
    const u64 bits = narrow(to.kind, x, rounding, saturate);
    return flush ? flushed(bits) : bits;
  };
  if (to.count == 1) return lanewise(opcode, one);
  if (from.count == 2) {
    return lanewise(opcode, [=](u64 a) { return one(a >> from.bits) << to.bits | one(a); });
  }
  return lanewise(opcode, [=](u64 a, u64 b) { return one(a) << to.bits | one(b); });
}

Action convert(Opcode& opcode) {
  if (opcode.has("pack")) return pack_integers(opcode);
  if (opcode.type(1).is_float()) {
    return opcode.is_float() ? between_floats(opcode) : float_to_integer(opcode);
  }
  return opcode.is_float() ? integer_to_float(opcode) : between_integers(opcode);
}

const Decodes kConvert({"cvt"}, convert);

}  // namespace
}  // namespace simulator
