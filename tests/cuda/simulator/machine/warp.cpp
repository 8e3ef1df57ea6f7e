#include "machine/warp.h"

#include <algorithm>

namespace simulator {
namespace {

constexpr u32 kNowhere = ~u32{0};

// Runs the lanes that are furthest behind, so that diverged lanes meet again.
bool choose_group(Warp& warp) {
  warp.at = warp.limit = kNowhere;
  for (const int lane : Lanes{warp.alive & ~warp.parked}) {
    warp.at = std::min(warp.at, warp.places[lane]);
  }
  if (warp.at == kNowhere) return false;
  warp.active = 0;
  for (const int lane : Lanes{warp.alive}) {
    if (warp.places[lane] == warp.at) warp.active |= lane_bit(lane);
    if (warp.places[lane] > warp.at) warp.limit = std::min(warp.limit, warp.places[lane]);
  }
  warp.parked &= ~warp.active;
  return true;
}

// A wgmma's results are stored at once, because the compiler may move them between virtual
// registers before the wait. Any other use before the wait is a fault.
void check_accumulators(Warp& warp, const Instruction& instruction) {
  const auto& operands = instruction.operands;
  if (operands.empty() || instruction.opcode.starts_with("wgmma")) return;
  const bool moves = instruction.opcode.starts_with("mov.");
  u64 latest = 0;
  for (size_t i = 1; i < operands.size(); ++i) {
    for (const int reg : operands[i].items) {
      if (reg > 0) latest = std::max(latest, warp.ready_after[reg]);
    }
  }
  if (latest > warp.readable && !moves) {
    fault("an accumulator is read before wgmma.wait_group has waited for it");
  }
  for (const int reg : operands[0].items) {
    if (reg > 0) warp.ready_after[reg] = latest;
  }
}

void run_group(Warp& warp) {
  const Instruction* code = warp.launch->kernel.code.data();
  do {
    const Instruction& instruction = code[warp.at];
    Mask mask = warp.active;
    if (instruction.guard != kSink) {
      mask &= warp.where(instruction.guard, instruction.guard_negated);
    }
    warp.next = warp.at + 1;
    if (mask) {
      warp.culprit = std::countr_zero(mask);
      if (!warp.ready_after.empty()) check_accumulators(warp, instruction);
      instruction.action(warp, instruction, mask);
    }
    warp.at = warp.next;
  } while (warp.at < warp.limit);
  warp.send(warp.active, warp.at);
}

}  // namespace

void Groups::add(std::function<void()> finish) {
  work.push_back({committed, std::move(finish)});
  ++started;
}

void Groups::finish_oldest(u64 count) {
  auto end = work.begin();
  for (u64 i = started - work.size(); i < count; ++i, ++end) end->finish();
  work.erase(work.begin(), end);
}

void Groups::finish_first(u64 count) {
  u64 oldest = started - work.size();
  for (const Deferred& piece : work) oldest += piece.key < count;
  finish_oldest(oldest);
}

void Warp::write(int reg, const Row& values, Mask mask) {
  if (reg < 0) fault("a constant is written to");
  if (mask == kAllLanes) {
    registers[reg] = values;
  } else {
    for (const int lane : Lanes{mask}) registers[reg][lane] = values[lane];
  }
}

void Warp::fill(int reg, u64 value, Mask mask) {
  Row values;
  values.fill(value);
  write(reg, values, mask);
}

Mask Warp::where(int reg, bool negated) const {
  const Row& values = row(reg);
  u64 mask = 0;
  for (u64 lane = 0; lane < kLanes; ++lane) mask |= (values[lane] & 1) << lane;
  return negated ? ~mask : mask;
}

Triple Warp::thread(int lane) const {
  const u32 number = index * kLanes + lane;
  const Triple& size = launch->block;
  return {number % size[0], number / size[0] % size[1], number / (size[0] * size[1])};
}

void Warp::send(Mask mask, u32 target) {
  for (const int lane : Lanes{mask}) places[lane] = target;
  active &= ~mask;
  limit = 0;
}

void Warp::park(Mask mask, u32 target) {
  send(mask, target);
  parked |= mask;
}

bool Warp::converge(Mask mask) {
  if (mask != alive) park(mask, at);
  return mask == alive;
}

bool Warp::converge_whole(Mask mask) {
  if (alive != kAllLanes) fault("it needs all 32 lanes, but only 0x%08x are running", alive);
  return converge(mask);
}

void Warp::take_turn() {
  parked = 0;
  try {
    while (barrier < 0 && choose_group(*this)) run_group(*this);
  } catch (const Fault& error) {
    throw Fault{error.what() + std::string("\n  ") + describe(culprit, at)};
  }
}

std::string Warp::describe(int lane, u32 instruction) const {
  const Triple id = thread(lane);
  std::string result = text("block (%u, %u, %u), thread (%u, %u, %u)", block->index[0],
                            block->index[1], block->index[2], id[0], id[1], id[2]);
  const std::string_view source = launch->kernel.source;
  const char* opcode = launch->kernel.code[instruction].opcode.data();
  if (opcode < source.begin() || opcode >= source.end()) return result;
  const std::string_view rest(opcode, source.end());
  return result + text(", PTX line %ld: %.*s", std::count(source.begin(), opcode, '\n') + 1,
                       int(std::min<size_t>(rest.find(';'), 160)), opcode);
}

void Block::check_fenced(const u8* place) const {
  if (!unfenced[(place - shared.host) / 16]) return;
  fault("shared offset %ld was written by a store or cp.async with no fence.proxy.async since",
        place - shared.host);
}

void Block::release_if_complete(int id) {
  Barrier& barrier = barriers[id];
  u32 expected = barrier.expected;
  if (expected == 0) {
    for (const Warp& warp : warps) expected += warp.alive ? kLanes : 0;
  }
  if (barrier.arrived == 0 || barrier.arrived < expected) return;
  for (const auto& result : barrier.results) result(barrier);
  for (Warp& warp : warps) {
    if (warp.barrier == id) warp.barrier = -1;
  }
  barrier = {};
  progressed = true;
}

}  // namespace simulator
