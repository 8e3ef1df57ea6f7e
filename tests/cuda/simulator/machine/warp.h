#pragma once

#include "machine/launch.h"
#include "machine/memory.h"

namespace simulator {

struct Block;

/// Asynchronous work, which is put off until the program waits for it.
struct Deferred {
  /// The number of the commit group, or the address of the mbarrier that reports it.
  u64 key;
  std::function<void()> finish;
};

/// Deferred work that is committed and waited for in groups.
struct Groups {
  void add(std::function<void()> finish);
  /// Finishes the first `count` pieces of work that were ever added.
  void finish_oldest(u64 count);
  /// Finishes the first `count` groups.
  void finish_first(u64 count);
  /// How many groups a wait that leaves `pending` of them must finish.
  u64 all_but(u64 pending) const { return committed > pending ? committed - pending : 0; }

  std::vector<Deferred> work;
  u64 started = 0;
  u64 committed = 0;
};

struct Warp {
  const Row& row(int reg) const { return reg < 0 ? constants[~reg] : registers[reg]; }
  const Row& row(const Operand& operand) const { return row(operand.reg); }
  void write(int reg, const Row& values, Mask mask);
  void fill(int reg, u64 value, Mask mask);
  /// The lanes in which a predicate holds.
  Mask where(int reg, bool negated) const;
  u64 address(const Operand& operand, int lane) const {
    return (row(operand)[lane] + operand.offset) & low_bits(operand.bits);
  }
  Triple thread(int lane) const;

  /// Takes lanes out of the running group. They go on from instruction `target`.
  void send(Mask mask, u32 target);
  /// As `send`, but they wait for the warp's next turn, or for other lanes to join them.
  void park(Mask mask, u32 target);
  /// True if every live lane is in `mask`. Otherwise those in it wait here for the rest.
  bool converge(Mask mask);
  /// As `converge`, for an instruction that needs all 32 lanes.
  bool converge_whole(Mask mask);
  /// Runs until all lanes have exited or have to wait.
  void take_turn();
  /// The thread and instruction, for a message.
  std::string describe(int lane, u32 instruction) const;

  Launch* launch = nullptr;
  Block* block = nullptr;
  int index = 0;
  Row* registers = nullptr;
  const Row* constants = nullptr;
  u8* local = nullptr;

  Mask alive = 0;
  Mask parked = 0;
  /// Lanes that wait at a bar.warp.sync.
  Mask syncing = 0;
  /// The running group: the lanes at instruction `at`. `places` has the others' instructions.
  Mask active = 0;
  u32 at = 0;
  u32 next = 0;
  /// The group runs until it reaches this instruction.
  u32 limit = 0;
  std::array<u32, kLanes> places{};
  /// The lane that a fault is blamed on.
  int culprit = 0;
  /// Set by a look at memory that another warp may change. The next loop then ends the turn.
  bool polled = false;
  /// The named barrier that the warp waits at, or -1.
  int barrier = -1;

  Row carry{};
  std::array<Groups, kLanes> copies;
  std::array<Groups, kLanes> bulk_stores;
  Groups products;
  /// For each register, how many groups of `products` must be awaited before it is read.
  std::vector<u64> ready_after;
  /// How many this warp has awaited.
  u64 readable = 0;
};

struct Barrier {
  u32 arrived = 0;
  /// Zero stands for every thread that has not exited.
  u32 expected = 0;
  u32 votes = 0;
  u32 voters = 0;
  /// What bar.red does for its warps once the votes are in.
  std::vector<std::function<void(const Barrier&)>> results;
};

struct Block {
  void release_if_complete(int barrier);
  /// Records an ordinary store, which may be to any memory, or that a bulk copy has replaced it.
  void note_store(const u8* place, bool ordinary = true) {
    const u64 offset = reinterpret_cast<u64>(place) - reinterpret_cast<u64>(shared.host);
    if (offset < shared.size) unfenced[offset / 16] = ordinary;
  }
  /// Checks 16 shared bytes that a wgmma or a bulk store is about to read.
  void check_fenced(const u8* place) const;

  Triple index{};
  std::vector<Warp> warps;
  Region shared;
  /// For each 16 shared bytes: stored to since any thread's last fence.proxy.async.
  std::vector<u8> unfenced;
  std::array<Barrier, 16> barriers;
  /// Copies that report to an mbarrier.
  std::vector<Deferred> arrivals;
  /// Set by anything that another warp could be waiting for.
  bool progressed = false;
  u64 loops = 0;
};

}  // namespace simulator
