// Branches, exits, block barriers, and the instructions that only a real GPU needs.

#include "instructions/lanewise.h"

namespace simulator {
namespace {

// A block that loops this often is taken to be stuck.
constexpr u64 kMaxLoops = u64{1} << 26;
// A loop gives the other warps a turn this often, even if it does not seem to wait for them.
constexpr u64 kLoopsPerTurn = 1 << 16;

void jump(Warp& warp, Mask mask, u32 target) {
  if (target <= warp.at) {
    if (++warp.block->loops > kMaxLoops) fault("a loop does not end");
    if (warp.polled || warp.block->loops % kLoopsPerTurn == 0) {
      warp.polled = false;
      return warp.park(mask, target);
    }
  }
  if (mask == warp.active) {
    warp.next = target;
  } else {
    warp.send(mask, target);
  }
}

void exit_lanes(Warp& warp, const Instruction&, Mask mask) {
  warp.send(mask, warp.at);
  warp.alive &= ~mask;
  warp.block->progressed = true;
  if (warp.alive) return;
  for (size_t id = 0; id < warp.block->barriers.size(); ++id) {
    if (warp.block->barriers[id].arrived) warp.block->release_if_complete(id);
  }
}

// An inlined function's `ret` has a label.
Action branch(Opcode& opcode) {
  opcode.ignore({"uni"});
  if (opcode.operands.empty()) return exit_lanes;
  return [](Warp& warp, const Instruction& instruction, Mask mask) {
    jump(warp, mask, instruction.operands[0].offset);
  };
}

Action branch_by_index(Opcode& opcode) {
  opcode.ignore({"idx", "uni"});
  return [](Warp& warp, const Instruction& instruction, Mask mask) {
    const auto& operands = instruction.operands;
    for (const int lane : Lanes{mask}) {
      const u32 index = warp.row(operands[0])[lane];
      if (index >= operands.size() - 1) fault("there is no branch target %u", index);
      warp.send(lane_bit(lane), operands[index + 1].offset);
    }
  };
}

// Lanes may meet from different bar.warp.sync instructions.
void sync_warp(Warp& warp, const Instruction& instruction, Mask mask) {
  warp.syncing |= mask;
  Mask released = 0;
  for (const int lane : Lanes{mask}) {
    const Mask members = warp.row(instruction.operands[0])[lane] & warp.alive;
    if (!(members & lane_bit(lane))) fault("lane %d is not in its own mask", lane);
    if (!(members & ~warp.syncing)) released |= members;
  }
  warp.syncing &= ~released;
  warp.parked &= ~released;
  for (const int lane : Lanes{released & ~mask}) warp.send(lane_bit(lane), warp.places[lane] + 1);
  if (mask & ~released) warp.park(mask & ~released, warp.at);
}

// For bar.red, whose `reduction` is .popc, .and or .or.
void vote(Warp& warp, const Instruction& instruction, Barrier& barrier, int reduction) {
  const Operand& predicate = instruction.operands.back();
  barrier.votes += std::popcount(warp.where(predicate.reg, predicate.negated) & warp.alive);
  barrier.voters += std::popcount(warp.alive);
  barrier.results.emplace_back([&warp, &instruction, reduction](const Barrier& done) {
    const u64 answers[] = {done.votes, done.votes == done.voters, done.votes > 0};
    warp.fill(instruction.operands[0].reg, answers[reduction], warp.alive);
  });
}

Action block_barrier(Opcode& opcode) {
  opcode.ignore({"cta", "aligned", "sync", "red"});
  if (opcode.has("warp")) return sync_warp;
  const bool waits = !opcode.has("arrive");
  const int reduction = opcode.choice({"popc", "and", "or"});
  const bool reduces = reduction >= 0;
  const bool counted = opcode.operands.size() == (reduces ? 4 : 2);
  return [=](Warp& warp, const Instruction& instruction, Mask mask) {
    if (!warp.converge(mask)) return;
    const u32 id = warp.row(instruction.operands[reduces])[warp.culprit];
    const u32 count = counted ? warp.row(instruction.operands[reduces + 1])[warp.culprit] : 0;
    if (id >= 16 || count % kLanes) fault("there is no barrier %u for %u threads", id, count);
    Barrier& barrier = warp.block->barriers[id];
    if (barrier.arrived && count && barrier.expected && count != barrier.expected) {
      fault("barrier %u is used for both %u and %u threads", id, barrier.expected, count);
    }
    barrier.expected = count;
    barrier.arrived += kLanes;
    if (reduces) vote(warp, instruction, barrier, reduction);
    if (waits) {
      // Even the last to arrive ends its turn, so that warps go on in the chosen order.
      warp.barrier = id;
      warp.park(mask, warp.at + 1);
    }
    warp.block->release_if_complete(id);
  };
}

Action trap(Opcode&) {
  return [](Warp&, const Instruction&, Mask) { fault("the kernel trapped"); };
}

Action sleep(Opcode&) {
  return [](Warp& warp, const Instruction&, Mask) { warp.polled = true; };
}

Action hint(Opcode& opcode) {
  opcode.ignore_memory_hints();
  opcode.space();
  opcode.ignore({"gl", "sc", "proxy", "async", "alias", "mbarrier_init", "tensormap",
                 "tensormap::", "L1", "L2", "fractional", "wait", "launch_dependents", "inc", "dec",
                 "sync", "aligned"});
  if (opcode.name == "griddepcontrol" || opcode.name == "setmaxnreg") opcode.require_arch(90);
  if (!opcode.has("async")) return no_action();
  return [](Warp& warp, const Instruction&, Mask) {
    warp.block->unfenced.assign(warp.block->unfenced.size(), false);
  };
}

const Decodes kDecoders[] = {
    {{"bra", "ret", "exit"}, branch},
    {{"brx"}, branch_by_index},
    {{"bar", "barrier"}, block_barrier},
    {{"trap", "brkpt"}, trap},
    {{"nanosleep"}, sleep},
    {{"membar", "fence", "prefetch", "prefetchu", "createpolicy", "griddepcontrol", "setmaxnreg"},
     hint}};

}  // namespace
}  // namespace simulator
