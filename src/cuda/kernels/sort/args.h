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

/// What a radix select knows of one row. Its passes look for the lowest key that is kept, a digit
/// at a time from the top.
struct Cutoff {
  uint64_t key;          ///< The digits that are known so far.
  uint64_t mass_limit;   ///< Top-p keeps a key if the higher ones weigh less than this.
  uint32_t above, ties;  ///< How many keys are higher than those digits, and how many have them.
  int entry;             ///< The entry of the last pass's tallies that has `above`.
};

/// Entry i of a tally counts the keys above the i-th highest digit. The last has all digits too.
inline constexpr int kTallyEntries = kDigits + 1;
inline constexpr int kMaxSegments = 256;

/// One number for each row.
template <class T>
struct RowSetting {
  const T* data;  ///< If it is null, every row has `value`.
  T value;

#ifdef __CUDACC__
  T operator[](int64_t row) const { return data != nullptr ? data[row] : value; }
#endif
};

/// For dense rows. A block takes a segment of one, which is a whole number of tiles.
struct SelectArgs {
  const void* rows;
  void* out;
  int64_t length, segment_length;
  Divider segments;
  KeyRule rule;
  int shift;         ///< Of the pass's digit.
  Cutoff* cutoffs;   ///< By row.
  uint32_t* counts;  ///< By row, segment and entry.
  RowSetting<int64_t> top_k;
  // The rest is for filtering logits.
  RowSetting<int64_t> min_keep;
  RowSetting<float> top_p, min_p;
  const float* peaks;  ///< Null if no row has a top-p or a min-p.
  uint64_t* masses;    ///< As `counts`, of exp(logit - peak) * unit.
  float unit;
};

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
