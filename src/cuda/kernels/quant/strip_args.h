#pragma once

#include "cuda/kernels/quant/few_rows_args.h"
#include "cuda/kernels/upcoming.h"

namespace brazen::cuda {

/// The most rows of x that one block of `multiply_strips` takes.
inline constexpr int kStripTokens = 16;

/// Strips that are asked for together arrive together, so a deeper ring only makes the first later.
inline constexpr int kStripStages = 3;

/// A block's shared memory, in bytes. Each pitch is an odd number of the pieces in which a warp
/// reads that array, which puts neighbouring rows in different banks.
struct StripLayout {
  /// The sizes are those of one row of a strip. Biases take as much as scales.
  constexpr StripLayout(int code_bytes, int scale_bytes, int group_size, int warps, int tokens)
      : code_pitch(pitch(code_bytes, group_size == kWarpColumns ? 2 * kChunk : kChunk)),
        scale_pitch(scale_bytes == 0 ? 0 : pitch(scale_bytes, kChunk)),
        strip_bytes(kWarpRows * (code_pitch + 2 * scale_pitch)),
        sums_at(kStripStages * strip_bytes),
        barriers_at(sums_at + (2 * warps + kMostTiles) * kWarpRows * tokens * 4),
        bytes(barriers_at + (kStripStages + 1) * 8) {}

  static constexpr int pitch(int row_bytes, int piece) {
    return ((row_bytes + piece - 1) / piece | 1) * piece;
  }

  int code_pitch, scale_pitch, strip_bytes, sums_at, barriers_at, bytes;
};

/// A block takes `block_rows` rows of weights, and in the grid's second axis some rows of x. It may
/// have more than kMostTiles strips only if there is one pass.
struct StripArgs {
  Upcoming upcoming;
  Packed w;
  const void* x;
  void* out;
  int64_t x_stride;
  int tokens, block_rows;
  int passes;     ///< Down a block's rows, each for the next columns.
  bool is_early;  ///< Whether weights may be read before `await_inputs`.
};

}  // namespace brazen::cuda
