#pragma once

#include "cuda/kernels/shared.h"

namespace brazen::cuda {

inline constexpr int kTransposeTile = 64;
inline constexpr int kTransposeThreads = 256;

/// Matrices whose source is dense along each row, and whose destination is dense down each column.
struct TransposeArgs {
  const void* source;
  void* destination;
  int64_t rows, columns;
  int64_t row_stride, column_stride;  ///< Of the source, and of the destination.
  Divider row_tiles, column_tiles;
  Walk batch;
  Steps steps[2];
};

inline constexpr int kMaxCopies = 4;
inline constexpr int kCopiesThreads = 256;

/// Copies with any strides, whose destinations do not overlap.
struct CopiesArgs {
  struct Part {
    const void* source;
    void* destination;
    int64_t count;
    Walk walk;
    Steps steps[2];
  } parts[kMaxCopies];
};

}  // namespace brazen::cuda
