#pragma once

// The arguments of the kernels that multiply matrices a tile at a time.
//
// The two factors are treated alike. A *line* is a row of a or a column of b, and the *depth* is
// the axis that is summed over. Side 0 is a and the output's rows; side 1 is b and its columns.

#include "cuda/kernels/shared.h"

namespace brazen::cuda {

/// A thread finishes this many neighbouring elements of a row at once.
inline constexpr int kRun = 4;

/// A batch of matrices. Strides are in elements.
struct Matrices {
  void* data;
  int64_t strides[2];  ///< Of a factor: from line to line, and along the depth.
  Steps steps;
};

/// What all the products have. The output's rows are dense.
struct Operands {
  Matrices factors[2], out;
  int64_t lines[2], depth;
  Walk batch;
  Divider tiles[2];  ///< How many there are along each side.
};

inline constexpr int kSkinnyThreads = 128;

struct ProductArgs {
  Operands operands;
  Matrices addend;  ///< Left out if it has no data.
  double alpha, beta;
  /// For `finish_product`: the sums of a split depth, as (part, batch, row, column).
  const void* partial_sums;
  Divider parts;
  int64_t part_depth, size;
};

/// A factor for each block.
struct Mask {
  Matrices factors;  ///< With no data, every block has `constant`.
  float constant;
  bool is_boolean;
};

struct MaskedArgs {
  Operands operands;
  Mask masks[2], out_mask;
  int64_t tile_count;
};

/// The driver's description of a tensor, for Hopper's copy engine.
struct alignas(64) TensorMap {
  uint64_t words[16];
};

inline constexpr int kHopperBlock = 64;
inline constexpr int kHopperBlockBytes = kHopperBlock * kHopperBlock * 2;
/// The copy engine's swizzle repeats after this many bytes, and blocks must be aligned to it.
inline constexpr int kSwizzleBytes = 1024;

struct HopperMaskedArgs {
  TensorMap maps[2];
  MaskedArgs masked;  ///< The factors' steps count matrices here, not elements.
};

/// Integers of any dtype, at the positions of a batch.
struct Integers {
  const void* data;
  Steps steps;
  int bytes;
  bool is_signed;
};

/// Rows that meet the same matrix of b. Rows are numbered through the pairs, in their `order`.
struct RowTile {
  int64_t right, begin, end;
};

inline constexpr int kGroupingThreads = 1024;

struct GatherArgs {
  Operands operands;  ///< The batch is the pairs.
  Integers indices[2];
  int64_t counts[2], matrix_strides[2];
  int64_t pairs;
  Divider rows_of_pair;
  /// The pairs sorted by their matrix of b, and their tiles. Null if each pair has its own tiles.
  int* order;
  RowTile* row_tiles;
  int64_t row_tile_count, tile_rows;
};

struct SegmentedArgs {
  Operands operands;
  Integers bounds[2];
};

}  // namespace brazen::cuda
