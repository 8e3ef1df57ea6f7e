// Instructions in which the lanes named by a mask exchange values.

#include "instructions/lanewise.h"
#include "instructions/reduction.h"

namespace simulator {
namespace {

// What one lane gets: a value, and a predicate if the instruction asks for one.
struct Answer {
  u64 value;
  bool flag = false;
};

// Calls `f(warp, operands, lane, members)` for the lanes whose members, given by the last
// operand, have all arrived. The others wait.
template <class F>
Action collective(Opcode& opcode, F f) {
  if (!opcode.has("sync")) return {};
  return [f](Warp& warp, const Instruction& instruction, Mask mask) {
    const auto& operands = instruction.operands;
    Row values{}, flags{};
    Mask ready = 0;
    for (const int lane : Lanes{mask}) {
      const Mask members = warp.row(operands.back())[lane] & warp.alive;
      if (!(members & lane_bit(lane))) fault("lane %d is not in its own mask", lane);
      if (members & ~mask) continue;
      const Answer answer = f(warp, operands.data(), lane, members);
      values[lane] = answer.value;
      flags[lane] = answer.flag;
      ready |= lane_bit(lane);
    }
    warp.write(operands[0].reg, values, ready);
    if (operands[0].items.size() == 2) warp.write(operands[0].items[1], flags, ready);
    if (ready != mask) warp.park(mask & ~ready, warp.at);
  };
}

Action shuffle(Opcode& opcode) {
  const int mode = opcode.choice({"up", "down", "bfly", "idx"});
  if (mode < 0) return {};
  return collective(opcode, [=](const Warp& warp, const Operand* operands, int lane, Mask members) {
    const int b = warp.row(operands[2])[lane] & 31, c = warp.row(operands[3])[lane];
    const int segment = c >> 8 & 31;
    const int bound = (lane & segment) | (c & 31 & ~segment);
    const int sources[] = {lane - b, lane + b, lane ^ b, (lane & segment) | (b & ~segment)};
    const bool inside = mode == 0 ? sources[mode] >= bound : sources[mode] <= bound;
    const int source = inside ? sources[mode] : lane;
    // What comes from a lane that takes no part is undefined.
    return Answer{members & lane_bit(source) ? warp.row(operands[1])[source] : ~u64{0}, inside};
  });
}

Action vote(Opcode& opcode) {
  const int mode = opcode.choice({"ballot", "all", "any", "uni"});
  if (mode < 0) return {};
  return collective(opcode, [=](const Warp& warp, const Operand* operands, int, Mask members) {
    const Mask votes = warp.where(operands[1].reg, operands[1].negated) & members;
    const u64 answers[] = {votes, votes == members, votes != 0, votes == members || votes == 0};
    return Answer{answers[mode]};
  });
}

Action match(Opcode& opcode) {
  const bool any = opcode.choice({"any", "all"}) == 0;
  const Integer read(opcode.type());
  return collective(opcode, [=](const Warp& warp, const Operand* operands, int lane, Mask members) {
    const Row& values = warp.row(operands[1]);
    Mask same = 0;
    for (const int other : Lanes{members}) {
      if (read(values[other]) == read(values[lane])) same |= lane_bit(other);
    }
    return Answer{any || same == members ? same : 0, same == members};
  });
}

Action reduce(Opcode& opcode) {
  opcode.require_arch(80);
  const Reduction combine = reduction(take_operation(opcode), opcode.type());
  return collective(opcode, [=](const Warp& warp, const Operand* operands, int lane, Mask members) {
    const Row& values = warp.row(operands[1]);
    u64 total = values[lane];
    for (const int other : Lanes{members & ~lane_bit(lane)}) total = combine(total, values[other]);
    return Answer{total};
  });
}

Action elect(Opcode& opcode) {
  opcode.require_arch(90);
  return collective(opcode, [](const Warp&, const Operand*, int lane, Mask members) {
    const int leader = std::countr_zero(members);
    return Answer{u64(leader), lane == leader};
  });
}

Action active_mask(Opcode&) {
  return [](Warp& warp, const Instruction& instruction, Mask mask) {
    warp.fill(instruction.operands[0].reg, mask, mask);
  };
}

const Decodes kDecoders[] = {{{"shfl"}, shuffle}, {{"vote"}, vote},
                             {{"match"}, match},  {{"redux"}, reduce},
                             {{"elect"}, elect},  {{"activemask"}, active_mask}};

}  // namespace
}  // namespace simulator
