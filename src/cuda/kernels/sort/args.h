#pragma once

#include "cuda/kernels/reduce/args.h"

namespace brazen::cuda {

/// How an element's bits become an unsigned key that orders as it does. This is an argument, so
/// that all dtypes of a size share their kernels.
struct KeyRule {
  enum Kind { kInteger, kBoolean, kFloat, kComplex } kind;
  uint64_t bits;  ///< An integer's sign bit, or a float's infinity.
};

inline constexpr int kSortThreads = 512;
inline constexpr int kSortItems = 8;  ///< For each thread.
inline constexpr int kSortTile = kSortThreads * kSortItems;

struct BitonicArgs {
  Lines lines;
  KeyRule rule;
  uint32_t* order;  ///< Row-major, with the sorted axis last.
  int lane_bits;    ///< 2 to this power threads share a line.
};

inline constexpr int kDigitBits = 8;
inline constexpr int kDigits = 1 << kDigitBits;

/// One pass over dense rows. A block takes a tile of one.
struct RadixArgs {
  const void* keys;
  const uint32_t* indices;  ///< Null in the first pass, whose keys are still elements.
  void* next_keys;          ///< Null in the last.
  uint32_t* next_indices;
  uint32_t* counts;  ///< By row, tile and digit.
  int is_summed;     ///< Whether each tile's counts include those of the tiles before it.
  int shift;
  KeyRule rule;
  int64_t length;
  Divider tiles;
};

constexpr int64_t radix_shared_bytes(int64_t key_bytes) { return kSortTile * (key_bytes + 4); }

struct SearchArgs {
  const void* sequences;
  const void* values;
  uint32_t* places;
  KeyRule rule;
  int64_t count, length;
  Divider per_sequence;
  int right;
};

}  // namespace brazen::cuda
