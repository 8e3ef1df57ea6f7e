// Arithmetic on integers. Operands are extended to 64 bits, so one action serves every width.

#include "instructions/lanewise.h"

namespace simulator {
namespace {

__extension__ using u128 = unsigned __int128;
__extension__ using i128 = __int128;

u64 saturated(i64 value) { return std::max<i64>(std::min<i64>(value, INT32_MAX), INT32_MIN); }

// The low or high half of a product, or all of it.
struct Product {
  explicit Product(Opcode& opcode)
      : read(opcode.name.ends_with("24") ? Type{opcode.type().kind, 24} : opcode.type()),
        shift(!opcode.has("hi")             ? 0
              : opcode.name.ends_with("24") ? 16
                                            : opcode.type().bits) {
    opcode.ignore({"lo", "wide"});
  }

  u64 operator()(u64 a, u64 b) const {
    if (shift < 64) return read(a) * read(b) >> shift;
    return read.sign ? i128(i64(a)) * i64(b) >> 64 : u128(a) * b >> 64;
  }

  Integer read;
  int shift;
};

// add.cc, addc, sub.cc, subc, mad.cc and madc.
Action with_carry(Opcode& opcode) {
  const bool takes = opcode.name.ends_with('c'), gives = opcode.has("cc");
  const bool subtracts = opcode.name.starts_with("sub");
  const bool multiplies = opcode.name.starts_with("mad");
  const Product product(opcode);
  const int bits = opcode.type().bits;
  return [=](Warp& warp, const Instruction& instruction, Mask mask) {
    const auto& operands = instruction.operands;
    Row result;
    for (const int lane : Lanes{mask}) {
      u64 a = warp.row(operands[1])[lane];
      if (multiplies) a = product(a, warp.row(operands[2])[lane]);
      const u128 left = a & low_bits(bits);
      const u128 right =
          u128{warp.row(operands.back())[lane] & low_bits(bits)} + (takes ? warp.carry[lane] : 0);
      const u128 total = subtracts ? left - right : left + right;
      result[lane] = total;
      if (gives) warp.carry[lane] = total >> bits & 1;
    }
    warp.write(operands[0].reg, result, mask);
  };
}

Action add(Opcode& opcode) {
  if (opcode.has("cc")) return with_carry(opcode);
  const i64 sign = opcode.name == "add" ? 1 : -1;
  if (opcode.has("sat")) {
    return lanewise(opcode, [=](u64 a, u64 b) { return saturated(int(a) + sign * int(b)); });
  }
  if (sign < 0) return lanewise(opcode, [](u64 a, u64 b) { return a - b; });
  return lanewise(opcode, [](u64 a, u64 b) { return a + b; });
}

Action multiply(Opcode& opcode) {
  if (opcode.has("cc")) return with_carry(opcode);
  const Product product(opcode);
  if (opcode.name.starts_with("mul")) return lanewise(opcode, product);
  return lanewise(opcode, [=](u64 a, u64 b, u64 c) { return product(a, b) + c; });
}

// Division by zero gives all ones, as it does on the hardware.
Action divide(Opcode& opcode) {
  const Integer read(opcode.type());
  const bool remainder = opcode.name == "rem";
  return lanewise(opcode, [=](u64 a, u64 b) {
    a = read(a), b = read(b);
    if (b == 0) return ~u64{0};
    const u64 quotient = !read.sign ? a / b : i64(b) == -1 ? -a : u64(i64(a) / i64(b));
    return remainder ? a - quotient * b : quotient;
  });
}

Action extreme(Opcode& opcode) {
  const Integer read(opcode.type());
  const bool least = opcode.name == "min";
  return lanewise(opcode,
                  [=](u64 a, u64 b) { return (read.order(a) < read.order(b)) == least ? a : b; });
}

Action change_sign(Opcode& opcode) {
  const u64 sign = Integer(opcode.type()).sign;
  const bool always = opcode.name == "neg";
  return lanewise(opcode, [=](u64 a) { return always || a & sign ? -a : a; });
}

Action add_difference(Opcode& opcode) {
  const Integer read(opcode.type());
  return lanewise(opcode, [=](u64 a, u64 b, u64 c) {
    return c + (read.order(a) < read.order(b) ? b - a : a - b);
  });
}

// dp4a and dp2a.
Action dot_product(Opcode& opcode) {
  const int terms = opcode.name == "dp4a" ? 4 : 2;
  const int skipped = opcode.choice({"lo", "hi"}) == 1 ? 16 : 0;
  const int step = 32 / terms;
  const Integer left({opcode.type(0).kind, step}), right({opcode.type(1).kind, 8});
  return lanewise(opcode, [=](u64 a, u64 b, u64 c) {
    for (int i = 0; i < terms; ++i) c += left(a >> step * i) * right(b >> (skipped + 8 * i));
    return c;
  });
}

template <Decoder decoder>
Action if_integer(Opcode& opcode) {
  return opcode.is_float() || opcode.type().count > 1 ? Action{} : decoder(opcode);
}

const Decodes kDecoders[] = {{{"add", "sub"}, if_integer<add>},
                             {{"addc", "subc", "madc"}, with_carry},
                             {{"mul", "mad", "mul24", "mad24"}, if_integer<multiply>},
                             {{"div", "rem"}, if_integer<divide>},
                             {{"min", "max"}, if_integer<extreme>},
                             {{"abs", "neg"}, if_integer<change_sign>},
                             {{"sad"}, add_difference},
                             {{"dp4a", "dp2a"}, dot_product}};

}  // namespace
}  // namespace simulator
