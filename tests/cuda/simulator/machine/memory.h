#pragma once

#include "base.h"

namespace simulator {

/// A range of addresses and the host bytes behind it.
struct Region {
  u64 start = 0;
  u64 size = 0;
  u8* host = nullptr;

  bool holds(u64 address, u64 bytes) const {
    return address - start <= size && bytes <= size - (address - start);
  }
  u8* at(u64 address) const { return host + (address - start); }
};

/// Poisoned global memory, or a region without `host` if there is none to be had. The host can
/// follow the address only if it is `mapped`. Other addresses are never used twice.
Region allocate(u64 bytes, bool mapped = false);
/// Frees the allocation that starts at `address`, and gives its size.
u64 release(u64 address);
/// The allocation that holds the whole range. Faults if there is none.
Region allocation_of(u64 address, u64 bytes);

inline u8* global_bytes(u64 address, u64 bytes) {
  return allocation_of(address, bytes).at(address);
}

}  // namespace simulator
