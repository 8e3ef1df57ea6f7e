#pragma once

#include "cuda/kernels/shared.h"

namespace brazen::cuda {

inline constexpr int kIndexingThreads = 256;
inline constexpr int kMaxLookups = 8;

/// An index input, and the table axis that it indexes. Its dtype is no template argument, since
/// there can be several of any.
struct Lookup {
  IndexArray indices;
  int64_t length, stride;
  Steps steps;
};

/// Finds the table element of each position of a domain.
struct Addressing {
  Walk walk;
  Steps table;
  int lookup_count;
  Lookup lookups[kMaxLookups];
  Fault fault;  ///< For an index out of range. It has no flag if those are skipped.
};

struct GatherArgs {
  const void* table;
  void* output;
  int64_t count;
  Addressing addressing;
};

struct ScatterKeysArgs {
  void* keys;
  int64_t count;
  Addressing addressing;
};

/// The domain is points times columns. Points may meet in the table, but columns never do.
struct ScatterArgs {
  void* table;
  const void* updates;
  const void* keys;       ///< For each point, the table offset of its first column.
  const uint32_t* order;  ///< Sorts the keys. Null if there is one point.
  int64_t points;
  Divider columns;
  Walk point_walk, column_walk;
  Steps point_updates;
  Steps column_steps[2];  ///< Of the table and of the updates.
};

}  // namespace brazen::cuda
