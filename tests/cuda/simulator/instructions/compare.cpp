// Comparison and selection.

#include "instructions/floats.h"
#include "instructions/lanewise.h"

namespace simulator {
namespace {

// A comparison is the set of outcomes for which it holds.
constexpr u64 kLess = 1, kEqual = 2, kGreater = 4, kUnordered = 8;

u64 take_outcomes(Opcode& opcode) {
  // The position of each name is one less than its set.
  const int general = opcode.choice(
      {"lt", "eq", "le", "gt", "ne", "ge", "num", "nan", "ltu", "equ", "leu", "gtu", "neu", "geu"});
  if (general >= 0) return general + 1;
  const int of_unsigned = opcode.choice({"lo", "", "ls", "hi", "", "hs"});
  if (of_unsigned < 0) fault("it has no comparison");
  return of_unsigned + 1;
}

template <class T>
u64 outcome(T a, T b) {
  return a < b ? kLess : a == b ? kEqual : a > b ? kGreater : kUnordered;
}

struct Comparison {
  Comparison(Opcode& opcode, Type type)
      : type(type),
        outcomes(take_outcomes(opcode)),
        flush(opcode.has("ftz") && type.kind == Kind::f32),
        combination(opcode.choice({"and", "or", "xor"})) {}

  // Whether it holds in each lane, for one element of a pair.
  Row test(const Warp& warp, const Instruction& instruction, int element) const {
    const Row &a = warp.row(instruction.operands[1]), &b = warp.row(instruction.operands[2]);
    Row result;
    const auto each = [&](auto value) {
      for (int i = 0; i < kLanes; ++i) {
        result[i] = (outcome(value(a[i]), value(b[i])) & outcomes) != 0;
      }
    };
    if (!type.is_float()) {
      each([read = Integer(type)](u64 x) { return read.order(x); });
    } else if (type.kind == Kind::f32 && !flush) {
      each([](u64 x) { return as_f32(x); });
    } else {
      each([&](u64 x) { return widen(type.kind, flush ? flushed(x) : x >> element * type.bits); });
    }
    return result;
  }

  // Applies .and, .or or .xor with the last operand.
  void combine(Row& result, const Warp& warp, const Instruction& instruction) const {
    if (combination < 0) return;
    const Operand& last = instruction.operands[3];
    for (int i = 0; i < kLanes; ++i) {
      const u64 a = result[i], b = (warp.row(last)[i] & 1) ^ last.negated;
      result[i] = combination == 0 ? a & b : combination == 1 ? a | b : a ^ b;
    }
  }

  Type type;
  u64 outcomes;
  bool flush;
  int combination;
};

// A second result is the upper element's for a pair, and otherwise the opposite of the first.
Action set_predicate(Opcode& opcode) {
  const Comparison comparison(opcode, opcode.type());
  return [=](Warp& warp, const Instruction& instruction, Mask mask) {
    const std::vector<int>& targets = instruction.operands[0].items;
    Row first = comparison.test(warp, instruction, 0);
    Row second;
    if (targets.size() == 2) {
      second = comparison.test(warp, instruction, comparison.type.count - 1);
      for (u64& value : second) value ^= comparison.type.count == 1;
      comparison.combine(second, warp, instruction);
    }
    comparison.combine(first, warp, instruction);
    warp.write(targets[0], first, mask);
    if (targets.size() == 2) warp.write(targets[1], second, mask);
  };
}

Action set_value(Opcode& opcode) {
  const Comparison comparison(opcode, opcode.type(1));
  const int count = comparison.type.count;
  const u64 truth = opcode.is_float() ? narrow(opcode.type().kind, 1) : low_bits(32 / count);
  return [=](Warp& warp, const Instruction& instruction, Mask mask) {
    Row result{};
    for (int element = 0; element < count; ++element) {
      Row holds = comparison.test(warp, instruction, element);
      comparison.combine(holds, warp, instruction);
      for (int i = 0; i < kLanes; ++i) result[i] |= holds[i] * truth << 16 * element;
    }
    warp.write(instruction.operands[0].reg, result, mask);
  };
}

Action select(Opcode& opcode) {
  const u64 negated = opcode.operands.back().negated;
  return lanewise(opcode, [=](u64 a, u64 b, u64 c) { return (c & 1) != negated ? a : b; });
}

Action select_by_sign(Opcode& opcode) {
  return lanewise(opcode, [is_float = opcode.type(1).is_float()](u64 a, u64 b, u64 c) {
    return (is_float ? as_f32(c) >= 0 : int(c) >= 0) ? a : b;
  });
}

const Decodes kDecoders[] = {{{"setp"}, set_predicate},
                             {{"set"}, set_value},
                             {{"selp"}, select},
                             {{"slct"}, select_by_sign}};

}  // namespace
}  // namespace simulator
