#pragma once

// The arguments of the kernels that multiply matrices a tile at a time: out (m x n) = a b^T, summed
// over k. Both operands are seen as rows of length k. Side 0 is a, and side 1 is b.

#include "cuda/kernels/epilogue/args.h"
#include "cuda/kernels/scheduler/args.h"

namespace brazen::cuda {

/// A thread finishes this many neighbouring elements of a row at once.
inline constexpr int kVector = 4;
inline constexpr int kGemvTileThreads = 128;

/// A batch of matrices. Strides are in elements.
struct Matrices {
  const void* data;
  int64_t strides[2];  ///< From row to row, and along k.
  Steps steps;
};

/// What all the products have.
struct GemmProblem {
  Matrices operands[2];
  int64_t rows[2], k;
  Divider tiles[2];  ///< How many there are along each side.
  Walk batch;
  EpilogueArgs epilogue;  ///< Of the first matrix.
  Steps out_steps, addend_steps;
};

/// The grid's y axis splits k.
struct DenseGemmArgs {
  GemmProblem problem;
  int64_t split_length;
  void* partials;  ///< A tile of sums for each block.
};

/// The output is one matrix, with the rows of all the products.
struct GroupedGemmArgs {
  GemmProblem problem;
  Routing routings[2];
  int64_t matrix_strides[2];
  Divider m;
  /// Null unless the products are sorted by their matrix of b.
  const TokenTile* tiles;
  const Placed* order;
};

struct SegmentedGemmArgs {
  GemmProblem problem;
  IndexArray bounds;
  Steps bound_steps;
  int64_t bound_stride;  ///< From a segment's start to its end.
};

/// A factor for each block.
struct BlockMask {
  Matrices factors;  ///< With no data, every block has `constant`.
  float constant;
  bool is_boolean;
};

struct MaskedGemmArgs {
  GemmProblem problem;
  BlockMask masks[2], out_mask;
};

/// The side of the square blocks that TMA copies and `wgmma` multiplies: a swizzled row of halves.
inline constexpr int kSm90Block = 64, kSm90BlockBytes = kSm90Block * kSm90Block * 2;

struct Sm90MaskedGemmArgs {
  /// The driver's CUtensorMap of each operand, and steps that count its matrices.
  alignas(64) uint64_t maps[2][16];
  Steps map_steps[2];
  MaskedGemmArgs masked;
};

}  // namespace brazen::cuda
