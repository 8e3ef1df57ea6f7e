// Moves between registers and memory.

#include <cstring>

#include "instructions/lanewise.h"
#include "machine/access.h"

namespace simulator {
namespace {

Action pack(int bits) {
  return [=](Warp& warp, const Instruction& instruction, Mask mask) {
    Row result{};
    int shift = 0;
    for (const int reg : instruction.operands[1].items) {
      const Row& part = warp.row(reg);
      for (int i = 0; i < kLanes; ++i) result[i] |= (part[i] & low_bits(bits)) << shift;
      shift += bits;
    }
    warp.write(instruction.operands[0].reg, result, mask);
  };
}

Action unpack(int bits) {
  return [=](Warp& warp, const Instruction& instruction, Mask mask) {
    Row rest = warp.row(instruction.operands[1]);
    for (const int reg : instruction.operands[0].items) {
      warp.write(reg, rest, mask);
      for (u64& value : rest) value >>= bits;
    }
  };
}

Action move(Opcode& opcode) {
  const int bits = opcode.type().bits;
  if (const int parts = opcode.operands[0].items.size(); parts > 1) return unpack(bits / parts);
  if (const int parts = opcode.operands[1].items.size(); parts > 1) return pack(bits / parts);
  return lanewise(opcode, [](u64 a) { return a; });
}

Action convert_address(Opcode& opcode) {
  const u64 base = window(opcode.space());
  const u64 change = opcode.has("to") ? -base : base;
  return lanewise(opcode, [=](u64 a) { return a + change; });
}

Action is_in_space(Opcode& opcode) {
  return lanewise(opcode, [base = window(opcode.space())](u64 a) { return a >> 56 == base >> 56; });
}

// An address that names a variable is in that variable's space, whatever the opcode says.
Space take_space(Opcode& opcode, const Operand& address) {
  const Space named = opcode.space();
  return address.space == Space::generic ? named : address.space;
}

template <class T>
Action load(Space space, Integer extend, bool polls) {
  return [=](Warp& warp, const Instruction& instruction, Mask mask) {
    const std::vector<int>& targets = instruction.operands[0].items;
    Access access(warp, space);
    std::array<const u8*, kLanes> places;
    for (const int lane : Lanes{mask}) {
      places[lane] = access.bytes(lane, instruction.operands[1], sizeof(T) * targets.size());
    }
    for (size_t i = 0; i < targets.size(); ++i) {
      Row& target = warp.registers[targets[i]];
      for (const int lane : Lanes{mask}) {
        T value;
        std::memcpy(&value, places[lane] + i * sizeof(T), sizeof(T));
        target[lane] = extend(value);
      }
    }
    warp.polled |= polls;
  };
}

template <class T>
Action store(Space space) {
  return [=](Warp& warp, const Instruction& instruction, Mask mask) {
    const std::vector<int>& sources = instruction.operands[1].items;
    Access access(warp, space);
    for (const int lane : Lanes{mask}) {
      u8* place = access.bytes(lane, instruction.operands[0], sizeof(T) * sources.size());
      warp.block->note_store(place);
      for (const int reg : sources) {
        const T value = warp.row(reg)[lane];
        std::memcpy(place, &value, sizeof(T));
        place += sizeof(T);
      }
    }
    warp.block->progressed |= space != Space::local;
  };
}

template <class T>
Action load_or_store(Opcode& opcode) {
  const bool polls = opcode.choice({"volatile", "relaxed", "acquire", "cv", "cg"}) >= 0;
  opcode.ignore_memory_hints();
  opcode.ignore({"v2", "v4", "v8"});
  if (opcode.name == "st") return store<T>(take_space(opcode, opcode.operands[0]));
  return load<T>(take_space(opcode, opcode.operands[1]), Integer(opcode.type()), polls);
}

Action access_memory(Opcode& opcode) {
  constexpr Decoder kByWidth[] = {load_or_store<u8>, load_or_store<std::uint16_t>,
                                  load_or_store<u32>, load_or_store<u64>};
  return kByWidth[std::countr_zero(u32(opcode.type().bytes()))](opcode);
}

const Decodes kDecoders[] = {{{"mov"}, move},
                             {{"cvta"}, convert_address},
                             {{"isspacep"}, is_in_space},
                             {{"ld", "ldu", "st"}, access_memory}};

}  // namespace
}  // namespace simulator
