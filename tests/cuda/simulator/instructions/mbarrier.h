#pragma once

#include "machine/warp.h"

namespace simulator {

/// An mbarrier, as the simulator keeps it in eight bytes of shared memory.
struct [[gnu::may_alias]] Mbarrier {
  static constexpr int kInitialised = 1;

  /// Checks that a lane's operand is the address of one that has been initialised.
  static Mbarrier& at(Warp& warp, Space space, const Operand& operand, int lane);

  void arrive(u32 count);
  /// Adds bytes to wait for, or takes off those that have landed.
  void expect(i64 count);
  /// Puts off `finish` until some thread waits here.
  void defer(Block& block, std::function<void()> finish);

  u64 phase : 1;
  u64 state : 2;
  u64 expected : 20;
  u64 pending : 20;
  i64 bytes : 21;
};

}  // namespace simulator
