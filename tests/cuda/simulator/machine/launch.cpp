// Runs a grid. Blocks start in order, and each runs alone unless it stalls: then as many more start
// as the device could hold at once.

#include "machine/launch.h"

#include <cstring>
#include <memory>

#include "machine/device.h"
#include "machine/warp.h"

namespace simulator {
namespace {

// Rounds of its warps, with no store or barrier passed, after which a block makes way.
constexpr int kRoundsToStall = 64;
// Times that all blocks stall in a row before that counts as a deadlock.
constexpr int kStallsToDeadlock = 1024;

// A block with the storage behind it, which the next block takes over.
class Slot {
 public:
  void start(Launch& launch, u64 number) {
    const Kernel& kernel = launch.kernel;
    const Triple& grid = launch.grid;
    const u32 warps = round_up(launch.threads(), kLanes) / kLanes;
    block_.index = {u32(number % grid[0]), u32(number / grid[0] % grid[1]),
                    u32(number / grid[0] / grid[1])};
    block_.barriers = {};
    block_.arrivals.clear();
    block_.loops = 0;
    shared_.assign(kernel.static_shared + launch.dynamic_shared, kPoison);
    block_.shared = {device().reserved_shared, shared_.size(), shared_.data()};
    block_.unfenced.assign(round_up(shared_.size(), 16) / 16, false);
    local_.assign(u64{kernel.local_bytes} * warps * kLanes, kPoison);
    if (registers_.size() < u64{warps} * kernel.registers) {
      registers_.resize(u64{warps} * kernel.registers);
    }
    block_.warps.clear();
    block_.warps.resize(warps);
    for (u32 i = 0; i < warps; ++i) start_warp(launch, i);
  }

  /// Runs until the block ends or stalls. True if it got anywhere.
  bool run() {
    bool progressed = false;
    for (int idle = 0; idle < kRoundsToStall && !finished(); ++idle) {
      block_.progressed = false;
      const size_t count = block_.warps.size();
      for (size_t i = 0; i < count; ++i) {
        block_.warps[device().reverse_warps ? count - 1 - i : i].take_turn();
      }
      if (block_.progressed) idle = 0;
      progressed |= block_.progressed;
    }
    if (finished()) check_nothing_in_flight();
    return progressed;
  }

  bool finished() const {
    for (const Warp& warp : block_.warps) {
      if (warp.alive) return false;
    }
    return true;
  }

  std::string describe_waits() const {
    std::string result;
    for (const Warp& warp : block_.warps) {
      u32 last = ~u32{0};
      for (const int lane : Lanes{warp.alive}) {
        if (warp.places[lane] == last) continue;
        last = warp.places[lane];
        result += "\n  " + warp.describe(lane, last - (warp.barrier >= 0));
      }
    }
    return result;
  }

 private:
  void start_warp(Launch& launch, u32 index) {
    const Kernel& kernel = launch.kernel;
    Warp& warp = block_.warps[index];
    warp.launch = &launch;
    warp.block = &block_;
    warp.index = index;
    warp.registers = registers_.data() + u64{index} * kernel.registers;
    warp.constants = kernel.constants.data();
    warp.local = local_.data() + u64{index} * kLanes * kernel.local_bytes;
    warp.alive = low_bits(launch.threads() - index * kLanes);
    for (const SpecialRegister& special : kernel.specials) {
      for (const int lane : Lanes{warp.alive}) {
        warp.registers[special.reg][lane] = special.value(warp, lane);
      }
    }
  }

  // The next block on that processor gets the same shared memory.
  void check_nothing_in_flight() const {
    if (!block_.arrivals.empty()) fault("a block ended with a copy whose mbarrier nobody awaited");
    for (const Warp& warp : block_.warps) {
      for (const Groups& stores : warp.bulk_stores) {
        if (!stores.work.empty()) fault("a block ended without waiting for its bulk stores");
      }
    }
  }

  Block block_;
  std::vector<Row> registers_;
  std::vector<u8> shared_;
  std::vector<u8> local_;
};

Slot* slot(size_t index) {
  static auto* slots = new std::vector<std::unique_ptr<Slot>>;
  if (index == slots->size()) slots->push_back(std::make_unique<Slot>());
  return (*slots)[index].get();
}

}  // namespace

void run(Launch& launch) {
  const u64 blocks = u64{launch.grid[0]} * launch.grid[1] * launch.grid[2];
  const u64 shared = launch.kernel.static_shared + launch.dynamic_shared;
  const size_t capacity = device().processors * device().occupancy(launch.threads(), shared);
  size_t used = 0;
  u64 started = 0;
  for (int stalls = 0;;) {
    bool progressed = false;
    Slot* waiting = nullptr;
    for (size_t i = 0; i < used; ++i) {
      if (slot(i)->finished()) {
        if (started == blocks) continue;
        slot(i)->start(launch, started++);
      }
      progressed |= slot(i)->run();
      if (!waiting && !slot(i)->finished()) waiting = slot(i);
    }
    if (!waiting && started == blocks) return;
    if (progressed) {
      stalls = 0;
    } else if (used < capacity && started < blocks) {
      slot(used++)->start(launch, started++);
    } else if (waiting && ++stalls > kStallsToDeadlock / int(used)) {
      throw Fault{"deadlock, with these threads waiting:" + waiting->describe_waits()};
    }
  }
}

}  // namespace simulator
