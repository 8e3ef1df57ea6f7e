#pragma once

#include "cuda/kernels/reduce/reduce_args.h"

namespace brazen::cuda {

inline constexpr int kScanThreads = 256;
/// Packs that a thread scans, one after another.
inline constexpr int kScanPacks = 8;

/// Rows that a thread of `scan_columns` holds.
constexpr int scan_run(int pack) { return pack == 1 ? 2 * kScanPacks : kScanPacks; }

/// How the tiles of a line pass their totals on. See look_back.cuh.
struct TileChain {
  /// All zero at first. May be null if kStandingWords are enough, and all blocks can run at once.
  uint64_t* words;
  Divider tiles;  ///< In one line.
  int64_t nodes;  ///< In one line, on all levels.
  int radix_bits;
};

/// Words before the nodes. The first counts the blocks that have started.
inline constexpr int kChainHeadWords = 16;
inline constexpr int kStandingWords = 8192;

/// Both arrays are row-major, and they may be the same.
struct ScanArgs {
  const void* source;
  void* results;
  int64_t size, length;
  int reverse, inclusive;
  TileChain chain;
  /// For `scan_rows`: the elements of a tile, and of a row or its piece within one.
  int tile;
  Divider segment;
  int run_bits;  ///< A thread scans 2 to this power packs.
  /// For `scan_columns`, in which 2 to the power of `lane_bits` threads lie across a strip.
  Divider row_packs, strips;
  int lane_bits;
  /// For ranks.
  int64_t limit;
  Fault fault;
};

}  // namespace brazen::cuda
