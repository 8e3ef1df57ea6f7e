#pragma once

#include "cuda/kernels/quant/product_args.h"

namespace brazen::cuda {

/// The rows of x, or tokens, that one block takes. Each costs a thread up to 32 registers.
inline constexpr int kMostTokens = 4;

/// In one step of `matvec` a warp takes this many rows and columns of weights.
inline constexpr int kWarpRows = 16;
inline constexpr int kWarpColumns = 256;

/// The warps that multiply on one multiprocessor. With more, each would have too few registers.
inline constexpr int kResidentWarps = 16;
inline constexpr int kMostStages = 4;

/// The tiles in a job, whose sums stay in shared memory.
inline constexpr int kMostTiles = 8;

/// Copies to shared memory move aligned chunks of this many bytes.
inline constexpr int kChunk = 16;

/// The room for `bytes` of a row that may start anywhere in a chunk. An odd number of chunks puts
/// neighbouring rows in different banks.
constexpr int staged_pitch(int bytes) {
  return bytes == 0 ? 0 : ((bytes + 2 * kChunk - 2) / kChunk | 1) * kChunk;
}

/// A job's number is made of its rows of x, then its rows of weights, then its product.
struct MatvecArgs {
  Products products;
  Divider token_groups, row_groups;
  int rows;         ///< For each job, but the last of a product may have fewer.
  int steps;        ///< For each tile.
  int inner_steps;  ///< Those whose chunks all lie inside their rows.
  int jobs;
  int stages;  ///< Buffers in shared memory.
  /// What a block asks for before the kernel before it is done.
  int early_rows, early_columns;
};

inline constexpr int kVecmatThreads = 128;

/// A block's number is made of its rows of x, its columns, its share of the sum, and its product.
struct VecmatArgs {
  Products products;
  Divider token_groups, column_groups, shares;
  int run_shift;  ///< A block takes 2^run_shift runs of each row.
  int64_t share_rows;
  float* partial;  ///< Of shape (shares, count, m, n), if there are several shares.
};

inline constexpr int kSumThreads = 256;

struct SumSharesArgs {
  const float* partial;
  void* out;
  int64_t size;
  int shares;
};

}  // namespace brazen::cuda
