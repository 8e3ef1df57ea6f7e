#pragma once

#include "cuda/kernels/shared.h"

namespace brazen::cuda {

/// A later kernel's rows, of which each block takes `block_rows`. A kernel that has asked for all
/// of its own data prefetches the first of each block's, so that memory is not idle between the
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
};

}  // namespace brazen::cuda
