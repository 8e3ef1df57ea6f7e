#pragma once

#include "base.h"

namespace simulator {

/// What a block may use before cuFuncSetAttribute raises its limit.
constexpr u32 kDefaultSharedLimit = 48 * 1024;
constexpr u32 kMaxBlockThreads = 1024;

struct Device {
  int arch;
  int processors;
  u64 memory;
  u32 processor_threads;
  u32 processor_blocks;
  u32 processor_shared;
  /// The system takes the start of each block's shared memory.
  u32 reserved_shared;
  bool reverse_warps;
  bool has_pools;

  u32 block_shared() const { return processor_shared - reserved_shared; }
  /// How many blocks fit on one processor, by threads and shared memory. Registers are unknown.
  u32 occupancy(u32 threads, u64 shared) const;
};

/// The device that the BRAZEN_SIM_ variables describe.
const Device& device();

}  // namespace simulator
