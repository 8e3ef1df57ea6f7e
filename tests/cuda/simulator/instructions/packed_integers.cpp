// Arithmetic on two or four integers in a word, without the video instructions' byte selectors.

#include <algorithm>

#include "instructions/lanewise.h"

namespace simulator {
namespace {

using Operation = i64 (*)(i64, i64);

Operation operation_named(std::string_view name) {
  if (name == "add") return [](i64 a, i64 b) { return a + b; };
  if (name == "sub") return [](i64 a, i64 b) { return a - b; };
  if (name == "min") return [](i64 a, i64 b) { return std::min(a, b); };
  if (name == "max") return [](i64 a, i64 b) { return std::max(a, b); };
  return [](i64 a, i64 b) { return std::max(a - b, b - a); };
}

// add.s16x2 and the like.
Action pairs(Opcode& opcode) {
  if (opcode.is_float() || opcode.type().count == 1) return {};
  opcode.require_arch(90);
  const Operation f = operation_named(opcode.name);
  const Integer read({opcode.type().kind, 16});
  return lanewise(opcode, [=](u64 a, u64 b) {
    return f(read(a >> 16), read(b >> 16)) << 16 | (f(read(a), read(b)) & 0xFFFF);
  });
}

// vadd4 and the like. With .add the results are added to the last operand.
Action video(Opcode& opcode) {
  const Operation f = operation_named(opcode.name.substr(1, opcode.name.size() - 2));
  const int bits = opcode.name.ends_with('4') ? 8 : 16;
  const Integer to({opcode.type(0).kind, bits});
  const Integer left({opcode.type(1).kind, bits}), right({opcode.type(2).kind, bits});
  const bool saturates = opcode.has("sat"), sums = opcode.has("add");
  return lanewise(opcode, [=](u64 a, u64 b, u64 c) {
    u64 result = sums ? c : 0;
    for (int shift = 0; shift < 32; shift += bits) {
      i64 value = f(left(a >> shift), right(b >> shift));
      if (saturates) value = std::clamp<i64>(value, -to.sign, to.mask ^ to.sign);
      result += sums ? value : (value & to.mask) << shift;
    }
    return result;
  });
}

const Decodes kDecoders[] = {{{"add", "min", "max"}, pairs},
                             {{"vadd2", "vsub2", "vmin2", "vmax2", "vabsdiff2", "vadd4", "vsub4",
                               "vmin4", "vmax4", "vabsdiff4"},
                              video}};

}  // namespace
}  // namespace simulator
