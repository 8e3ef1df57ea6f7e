#pragma once

#include "machine/warp.h"

namespace simulator {

/// What cvta adds to an address in `space` to make it generic.
constexpr u64 window(Space space) { return space > Space::global ? u64(space) << 56 : 0; }

/// Checks the addresses of one instruction, and finds the host bytes behind them.
class Access {
 public:
  Access(Warp& warp, Space space) : warp_(warp), space_(space) {}

  u8* bytes(int lane, u64 address, u64 size, u64 alignment) {
    if (address & (alignment - 1) || per_lane_ || !region_.holds(address, size)) {
      find(lane, address, size, alignment);
    }
    return region_.at(address);
  }
  /// A naturally aligned access through an address operand.
  u8* bytes(int lane, const Operand& operand, u64 size) {
    return bytes(lane, warp_.address(operand, lane), size, size);
  }

 private:
  void find(int lane, u64 address, u64 size, u64 alignment);

  Warp& warp_;
  Space space_;
  Region region_;
  bool per_lane_ = false;
};

}  // namespace simulator
