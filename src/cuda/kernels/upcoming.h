#pragma once

#include "cuda/kernels/shared.h"

namespace brazen::cuda {

/// Rows that a later kernel will read, each of its blocks a run of them from the first. A kernel
/// that has asked for all of its own data prefetches them, so that memory is not idle between the
/// two.
struct Upcoming {
  /// The addresses and sizes are multiples of 16. One that is not used has no bytes.
  struct Array {
    const uint8_t* start;
    int64_t stride;
    int row_bytes;
  };

  Array arrays[3];
  int blocks, block_rows, rows;
  int depth;
};

}  // namespace brazen::cuda
