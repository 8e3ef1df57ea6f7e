#pragma once

#include "cuda/kernels/shared.h"

namespace brazen::cuda {

/// The most tiles whose sums one launch can split among blocks.
inline constexpr int kMaxSplitTiles = 4096;

/// Tokens, which are rows of x, that meet one matrix. They are numbered through all products, in
/// order of their matrices if those are gathered.
struct alignas(16) TokenTile {
  int64_t first;
  int32_t count;
  uint32_t matrix;
};

/// A gathered product, and how many with the same matrix come before it.
struct alignas(8) Placed {
  int32_t product, rank;
};

/// Which expert, or matrix of weights, each product of a batch takes.
struct Routing {
  IndexArray indices;
  Walk batch;
  Steps steps;
  int64_t products, experts;
  int64_t rows;  ///< Of each product.
  /// An index out of range raises this, and counts as 0. If it has no flag, negative indices count
  /// from the end, and those still out of range go to one more expert, after the last.
  Fault fault;

#ifdef __CUDACC__
  bool is_strict() const { return fault.flag != nullptr; }
  int64_t expert_of(int64_t product) const {
    int64_t index = indices[batch.offset(product, steps)];
    if (index < 0 && !is_strict()) index += experts;
    if (index >= 0 && index < experts) return index;
    if (is_strict()) fault.raise();
    return is_strict() ? 0 : experts;
  }
#endif
};

inline constexpr int kExpertSortThreads = 1024, kSharedCounters = 2048;

struct ExpertSortArgs {
  Routing routing;
  int tile_tokens;
  int64_t tile_count;
  TokenTile* tiles;
  Placed* order;
  Placed* unsorted;   ///< For each product, with its expert in place of its number.
  int32_t* counters;  ///< One for each expert, if there are too many for shared memory.
};

}  // namespace brazen::cuda
