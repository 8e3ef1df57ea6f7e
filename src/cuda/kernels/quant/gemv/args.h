#pragma once

// The gemv kernels multiply a few rows of x, or tokens, at the speed of reading the weights, and
// round no weight. docs/cuda-kernels.md has a diagram.

#include "cuda/kernels/epilogue/args.h"
#include "cuda/kernels/quant/product_args.h"
#include "cuda/kernels/upcoming.h"

namespace brazen::cuda {

/// A warp takes this many rows and columns of each tile of weights.
inline constexpr int kWarpRows = 16, kWarpColumns = 256;
/// The warps that multiply on one multiprocessor. With more, each would have too few registers.
inline constexpr int kResidentWarps = 16;
/// The tiles whose sums a block can keep from one pass to the next.
inline constexpr int kMaxTiles = 8;
/// Copies to shared memory move aligned vectors of this many bytes.
inline constexpr int kVectorBytes = 16;
/// Tiles that are asked for together arrive together, so a deeper ring only makes the first later.
inline constexpr int kGemvStages = 2, kGemvSm90Stages = 3;
/// `gemv_sm90` has at least so many warps that multiply.
inline constexpr int kLeastSm90Warps = 8;

/// How a warp multiplies its part of a tile: see fragment_product.cuh and chunk_product.cuh.
enum class WarpProduct : uint8_t { fragment_mma, chunk_mma, chunk_simt };

/// A block's shape, and its shared memory in bytes: the stages, the sums, x and the barriers.
struct GemvLayout {
  int group;           ///< The format's group size.
  int group_bytes[3];  ///< In the codes, the scales and the biases. 0 if there are none.
  int x_bytes;         ///< Of one value.
  WarpProduct product;
  int tokens, stages, warps;
  int across;  ///< So many warps lie side by side along a row, and the rest take further rows.

  /// In `gemv_sm90`, starting a tile's copies and adding up its sums take nearly as long as its
  /// product. So further warps do only that, if the others can spare the registers.
  constexpr int helpers() const {
    const int most_tokens = product == WarpProduct::fragment_mma ? 4 : 1;
    return stages == kGemvSm90Stages && tokens <= most_tokens ? warps / 4 : 0;
  }
  constexpr int threads() const { return (warps + helpers()) * kWarp; }
  /// How many tiles' sums may wait to be added up.
  constexpr int waiting_sums() const { return helpers() > 0 ? stages + 1 : 2; }

  constexpr int rows() const { return warps / across * kWarpRows; }
  constexpr int columns() const { return across * kWarpColumns; }
  constexpr int row_bytes(int array) const { return columns() / group * group_bytes[array]; }
  /// A row may start anywhere in a vector. An odd number of the pieces in which a warp reads it
  /// puts neighbouring rows in different banks.
  constexpr int pitch(int array) const {
    const int piece = product == WarpProduct::fragment_mma && group == 256 ? 32 : kVectorBytes;
    if (row_bytes(array) == 0) return 0;
    return ((row_bytes(array) + kVectorBytes + piece - 2) / piece | 1) * piece;
  }
  constexpr int array_at(int array) const {
    return rows() * ((array > 0) * pitch(0) + (array > 1) * pitch(1) + (array > 2) * pitch(2));
  }
  constexpr int tile_bytes() const { return array_at(3); }

  constexpr int lane_sums() const { return (tokens + 1) / 2; }
  /// From one chunk of x to the next, which is then in other banks.
  constexpr int x_pitch() const { return kChunk * x_bytes + kVectorBytes; }
  constexpr int warp_x_bytes() const {
    const int held = product == WarpProduct::chunk_simt ? tokens : 1;
    return product == WarpProduct::fragment_mma ? 0 : held * kWarpColumns / kChunk * x_pitch();
  }

  constexpr int sums_at() const { return stages * tile_bytes(); }
  constexpr int x_at() const {
    return sums_at() +
           (waiting_sums() * warps + kMaxTiles * warps / across) * lane_sums() * kWarp * 4;
  }
  constexpr int barriers_at() const { return x_at() + warps * warp_x_bytes(); }
  constexpr int bytes() const { return barriers_at() + stages * 16; }
};

/// What any prologue needs to give one matrix of x. The stride is in elements.
struct PrologueArgs {
  int64_t rows, columns, stride;
};

/// A block's number is made of its tokens, then its rows of weights, then its product.
struct GemvArgs {
  static constexpr bool kIsFused = false;  ///< See fused_args.h.
  static constexpr int kWeights = 1;

  Upcoming upcoming;
  Divider token_groups;
  int block_rows;   ///< Over kMaxTiles tiles only if there is one pass.
  int passes;       ///< Down a block's rows, each for the next columns.
  int early_tiles;  ///< That a block may ask for before the kernel before it is done.
  Factors factors;
  PrologueArgs prologue;
  EpilogueArgs epilogue;
};

/// A single product goes without these, since large arguments slow a launch down.
struct BatchedGemvArgs : GemvArgs {
  Divider row_groups;
  Products products;
};

template <class Args>
inline constexpr bool kIsBatched = requires(Args args) { args.products; };

/// Each thread of `gemv_transposed` ends with at most four of its tile's sums.
inline constexpr int kTransposedThreads = 128;

/// A tile's number is made of its tokens, then its columns, then its product. Either of the grid's
/// other axes may split k. Along the third, each split has an output of its own, for `add_splits`.
struct GemvTransposedArgs {
  Divider token_groups, column_groups;
  int chunk_shift;  ///< A tile has 2^chunk_shift chunks of each row.
  int split_rows;
  float* partials;
  PrologueArgs prologue;
  EpilogueArgs epilogue;
  Products products;
};

inline constexpr int kAddSplitsThreads = 256;

struct AddSplitsArgs {
  const float* partials;  ///< For each split, a row-major copy of the output.
  int splits;
  Divider columns;
  EpilogueArgs epilogue;
};

}  // namespace brazen::cuda
