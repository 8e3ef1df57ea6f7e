#pragma once

#include "cuda/kernels/reduce/args.h"

namespace brazen::cuda {

inline constexpr int kScanThreads = 256;
/// Packs that a thread scans, one after another.
inline constexpr int kScanPacks = 8;

/// Rows that a thread of `scan_columns` holds.
constexpr int rows_per_thread(int pack) { return pack == 1 ? 2 * kScanPacks : kScanPacks; }

/// Where the tiles of a line publish their totals. See look_back.cuh.
struct LookBackArgs {
  /// All zero at first. May be null if kStaticWords are enough, and all blocks can run at once.
  uint64_t* words;
  Divider tiles;  ///< In one line.
  int64_t nodes;  ///< In one line, on all levels.
  int radix_bits;
};

/// Words before the nodes. The first counts the blocks that have started.
inline constexpr int kHeaderWords = 16;
inline constexpr int kStaticWords = 8192;

/// Both arrays are row-major, and they may be the same.
struct ScanArgs {
  const void* source;
  void* results;
  int64_t size, length;
  int reverse, inclusive;
  LookBackArgs look_back;
  /// For `scan_rows`: the elements of a tile, and of a row or its part within one.
  int tile;
  Divider segment;
  int pack_bits;  ///< A thread scans 2 to this power packs.
  /// For `scan_columns`, in which 2 to the power of `lane_bits` threads lie across a panel.
  Divider row_packs, panels;
  int lane_bits;
  /// For ranks.
  int64_t limit;
  Fault fault;
};

}  // namespace brazen::cuda
