// cp.async. A copy poisons its target when it starts and lands only when it is waited for, so both
// reading the new data too soon and overwriting the old too soon give wrong numbers.

#include <cstring>

#include "instructions/lanewise.h"
#include "instructions/mbarrier.h"
#include "machine/access.h"

namespace simulator {
namespace {

Action start_copy(Opcode& opcode) {
  const u64 size = opcode.operands[2].offset;
  if (size != 16 && (opcode.has("cg") || (size != 4 && size != 8))) fault("it has a bad size");
  const bool limited = opcode.operands.size() > 3 + opcode.has("L2::cache_hint");
  opcode.ignore_memory_hints();
  if (opcode.space() != Space::shared || opcode.space() != Space::global) return {};
  return [=](Warp& warp, const Instruction& instruction, Mask mask) {
    const auto& operands = instruction.operands;
    Access shared(warp, Space::shared), global(warp, Space::global);
    for (const int lane : Lanes{mask}) {
      u64 read = limited ? u32(warp.row(operands[3])[lane]) : size;
      if (limited && operands[3].bits == 1) read = (read & 1) != operands[3].negated ? 0 : size;
      if (read > size) fault("%lu source bytes are more than the %lu copied", read, size);
      u8* to = shared.bytes(lane, operands[0], size);
      const u8* from = read ? global.bytes(lane, warp.address(operands[1], lane), read, size) : to;
      std::memset(to, kPoison, size);
      warp.copies[lane].add([=, block = warp.block] {
        block->note_store(to);
        std::memcpy(to, from, read);
        std::memset(to + read, 0, size - read);
      });
    }
  };
}

// The thread's earlier copies land when either their group or the mbarrier is waited for.
Action arrive_after_copies(Opcode& opcode) {
  opcode.ignore({"arrive"});
  const bool counted = opcode.has("noinc");
  const Space space = opcode.space();
  return [=](Warp& warp, const Instruction& instruction, Mask mask) {
    for (const int lane : Lanes{mask}) {
      Mbarrier& barrier = Mbarrier::at(warp, space, instruction.operands[0], lane);
      barrier.pending += !counted;
      Groups& copies = warp.copies[lane];
      barrier.defer(*warp.block, [&barrier, &copies, count = copies.started] {
        copies.finish_oldest(count);
        barrier.arrive(1);
      });
    }
  };
}

// commit_group, wait_group and wait_all, for these copies or for bulk stores.
Action manage_groups(Opcode& opcode, int operation) {
  const auto groups = opcode.has("bulk") ? &Warp::bulk_stores : &Warp::copies;
  opcode.ignore({"read"});
  return [=](Warp& warp, const Instruction& instruction, Mask mask) {
    for (const int lane : Lanes{mask}) {
      Groups& mine = (warp.*groups)[lane];
      if (operation != 1) ++mine.committed;
      if (operation != 0)
        mine.finish_first(mine.all_but(operation == 1 ? instruction.operands[0].offset : 0));
    }
  };
}

Action decode_copy(Opcode& opcode) {
  opcode.require_arch(80);
  opcode.ignore({"async"});
  const int operation = opcode.choice({"commit_group", "wait_group", "wait_all"});
  if (operation >= 0) return manage_groups(opcode, operation);
  if (opcode.has("bulk")) return {};
  return opcode.has("mbarrier") ? arrive_after_copies(opcode) : start_copy(opcode);
}

const Decodes kCopy({"cp"}, decode_copy);

}  // namespace
}  // namespace simulator
