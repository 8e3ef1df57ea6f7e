#include "instructions/mbarrier.h"

#include <cstdlib>

#include "instructions/lanewise.h"
#include "machine/access.h"

namespace simulator {
namespace {

constexpr i64 kMaxCount = (1 << 20) - 1;

Mbarrier& storage(Warp& warp, Space space, const Operand& operand, int lane) {
  return *reinterpret_cast<Mbarrier*>(Access(warp, space).bytes(lane, operand, sizeof(Mbarrier)));
}

void land_copies(Block& block, const Mbarrier& barrier) {
  std::erase_if(block.arrivals, [&](const Deferred& copy) {
    if (copy.key != reinterpret_cast<u64>(&barrier)) return false;
    copy.finish();
    return block.progressed = true;
  });
}

Action initialise(Space space) {
  return [=](Warp& warp, const Instruction& instruction, Mask mask) {
    for (const int lane : Lanes{mask}) {
      const u32 count = warp.row(instruction.operands[1])[lane];
      if (count == 0 || count > kMaxCount) fault("an mbarrier cannot count %u arrivals", count);
      storage(warp, space, instruction.operands[0], lane) = {0, Mbarrier::kInitialised, count,
                                                             count};
    }
  };
}

// The state that an arrival returns is the parity of its phase.
Action arrive(Opcode& opcode, Space space, bool drops) {
  opcode.ignore({"noComplete"});
  const bool expects = opcode.has("expect_tx");
  return [=](Warp& warp, const Instruction& instruction, Mask mask) {
    const auto& operands = instruction.operands;
    for (const int lane : Lanes{mask}) {
      Mbarrier& barrier = Mbarrier::at(warp, space, operands[1], lane);
      const u32 number = operands.size() > 2 ? warp.row(operands[2])[lane] : 1;
      warp.registers[operands[0].reg][lane] = barrier.phase;
      if (expects) barrier.expect(number);
      if (drops) barrier.expected -= expects ? 1 : number;
      barrier.arrive(expects ? 1 : number);
    }
    warp.block->progressed = true;
  };
}

Action test(Opcode& opcode, Space space) {
  opcode.ignore({"parity"});
  return [=](Warp& warp, const Instruction& instruction, Mask mask) {
    const auto& operands = instruction.operands;
    for (const int lane : Lanes{mask}) {
      const Mbarrier& barrier = Mbarrier::at(warp, space, operands[1], lane);
      const u32 parity = warp.row(operands[2])[lane];
      if (parity > 1) fault("the parity must be 0 or 1, not %u", parity);
      if (barrier.phase == parity) land_copies(*warp.block, barrier);
      warp.registers[operands[0].reg][lane] = barrier.phase != parity;
      warp.polled |= barrier.phase == parity;
    }
  };
}

// inval, expect_tx and complete_tx.
Action update(Space space, int operation) {
  return [=](Warp& warp, const Instruction& instruction, Mask mask) {
    for (const int lane : Lanes{mask}) {
      Mbarrier& barrier = Mbarrier::at(warp, space, instruction.operands[0], lane);
      const i64 bytes = u32(warp.row(instruction.operands.back())[lane]);
      if (operation == 0) {
        barrier.state = 0;
      } else {
        barrier.expect(operation == 1 ? bytes : -bytes);
      }
    }
    warp.block->progressed = true;
  };
}

Action decode_mbarrier(Opcode& opcode) {
  opcode.require_arch(80);
  opcode.ignore_memory_hints();
  const Space space = opcode.space();
  if (opcode.has("init")) return initialise(space);
  if (const int kind = opcode.choice({"arrive", "arrive_drop"}); kind >= 0) {
    return arrive(opcode, space, kind == 1);
  }
  if (opcode.has("try_wait")) opcode.require_arch(90);
  if (opcode.choice({"try_wait", "test_wait"}) >= 0) return test(opcode, space);
  const int operation = opcode.choice({"inval", "expect_tx", "complete_tx"});
  return operation < 0 ? Action{} : update(space, operation);
}

const Decodes kMbarrier({"mbarrier"}, decode_mbarrier);

}  // namespace

Mbarrier& Mbarrier::at(Warp& warp, Space space, const Operand& operand, int lane) {
  Mbarrier& barrier = storage(warp, space, operand, lane);
  if (barrier.state != kInitialised) fault("the mbarrier has not been initialised");
  return barrier;
}

void Mbarrier::arrive(u32 count) {
  if (count > pending) fault("an mbarrier gets more arrivals than its phase expects");
  pending -= count;
  expect(0);
}

void Mbarrier::expect(i64 count) {
  if (std::abs(bytes + count) > kMaxCount) fault("an mbarrier counts too many bytes");
  bytes += count;
  if (pending || bytes) return;
  phase ^= 1;
  pending = expected;
}

void Mbarrier::defer(Block& block, std::function<void()> finish) {
  block.arrivals.push_back({reinterpret_cast<u64>(this), std::move(finish)});
  block.progressed = true;
}

}  // namespace simulator
