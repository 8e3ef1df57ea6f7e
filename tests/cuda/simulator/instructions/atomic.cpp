// atom and red.

#include <cstring>

#include "instructions/floats.h"
#include "instructions/lanewise.h"
#include "instructions/reduction.h"
#include "machine/access.h"

namespace simulator {
namespace {

Reduction on_floats(Type type, int operation, bool flush) {
  return [=](u64 a, u64 b) {
    u64 result = 0;
    if (flush) a = flushed(a), b = flushed(b);
    for (int shift = 0; shift < type.bits * type.count; shift += type.bits) {
      const double x = widen(type.kind, a >> shift), y = widen(type.kind, b >> shift);
      const double chosen = y != y || (x == x && (x < y) == (operation == 1)) ? x : y;
      result |= narrow(type.kind, operation == 0 ? x + y : chosen) << shift;
    }
    return flush ? flushed(result) : result;
  };
}

Action atomic(Opcode& opcode) {
  opcode.ignore_memory_hints();
  if (opcode.choice({"v2", "v4", "v8"}) >= 0) opcode.require_arch(90);
  const bool returns = opcode.name == "atom", compares = opcode.has("cas");
  const Space space = opcode.space();
  const Reduction reduce =
      compares ? nullptr : reduction(take_operation(opcode), opcode.type(), space != Space::shared);
  const u64 bytes = opcode.type().bytes();
  return [=](Warp& warp, const Instruction& instruction, Mask mask) {
    const Operand* operands = instruction.operands.data() + returns;
    const std::vector<int>& values = operands[1].items;
    Access access(warp, space);
    for (const int lane : Lanes{mask}) {
      u8* place = access.bytes(lane, operands[0], bytes * values.size());
      for (size_t i = 0; i < values.size(); ++i, place += bytes) {
        u64 old = 0;
        std::memcpy(&old, place, bytes);
        const u64 value = warp.row(values[i])[lane] & low_bits(8 * bytes);
        const u64 result = !compares      ? reduce(old, value)
                           : old == value ? warp.row(operands[2])[lane]
                                          : old;
        std::memcpy(place, &result, bytes);
        if (returns) warp.registers[instruction.operands[0].items[i]][lane] = old;
        warp.block->progressed |= (result & low_bits(8 * bytes)) != old;
      }
    }
    warp.polled |= returns;
  };
}

const Decodes kAtomic({"atom", "red"}, atomic);

}  // namespace

int take_operation(Opcode& opcode) {
  const int operation =
      opcode.choice({"add", "min", "max", "and", "or", "xor", "exch", "inc", "dec"});
  if (operation < 0) fault("it has no operation");
  opcode.ignore({"noftz"});
  return operation;
}

Reduction reduction(int operation, Type type, bool flush) {
  if (type.is_float()) return on_floats(type, operation, flush && type.kind == Kind::f32);
  return [operation, read = Integer(type)](u64 a, u64 b) {
    const bool less = read.order(a) < read.order(b);
    const u64 results[] = {a + b,
                           less ? a : b,
                           less ? b : a,
                           a & b,
                           a | b,
                           a ^ b,
                           b,
                           less ? a + 1 : 0,
                           a == 0 || a > b ? b : a - 1};
    return results[operation];
  };
}

}  // namespace simulator
