#pragma once

// Arguments and sizes of the kernels that multiply a tile of tokens (rows of x) by packed weights.

#include "cuda/kernels/epilogue/args.h"
#include "cuda/kernels/quant/product_args.h"
#include "cuda/kernels/scheduler/args.h"
#include "cuda/kernels/upcoming.h"

namespace brazen::cuda {

inline constexpr int kGemmThreads = 256, kTileColumns = 128;
/// On tensor cores, a lane reads rows `threadIdx.x / 4` and this many more of a tile's weights.
inline constexpr int kRowsApart = kTileColumns / 2;

/// A block makes one tile of tokens by kTileColumns. The grid's y axis is for split-K.
struct QuantGemmArgs {
  static constexpr bool kIsFused = false, kIsPaired = false;  ///< See fused_args.h.

  Products products;
  EpilogueArgs epilogue;  ///< The output is one matrix, with a row for each token.
  Divider m, tiles_per_product;
  int tile_tokens;  ///< The most in a tile.
  uint32_t token_tiles, column_tiles;
  const TokenTile* tiles;  ///< With `order`, null unless the products are gathered.
  const Placed* order;
  int64_t split_length;  ///< The part of k that one block sums.
  float* partial_sums;

  // The rest is for tensor cores.
  uint8_t* panels;  ///< x, as the prologue leaves it.
  int64_t panel_bytes;
  int panel_count, x_stages, weight_stages;
  /// Whether the gemm may start before the prologue has awaited its inputs. It then cannot read
  /// weights ahead, so this pays only if it is short.
  bool starts_early;
  int min_tokens;  ///< Tiles with fewer are left to another launch.
};

/// A tile's row in shared memory. The padding spreads rows over the banks.
template <class T>
using TileRow = T[kTileColumns + 16 / sizeof(T)];

/// The SIMT kernel's tile, and how much of k it takes in a step.
inline constexpr int kSimtTokens = 64, kSimtStep = 64;
struct SimtShared {
  TileRow<float> w[kSimtStep];
  float x[kSimtTokens][kSimtStep];
};

/// Tensor cores read x in panels of 64 columns, and a warp of the prologue writes four at once.
inline constexpr int kPanel = 64, kPanelRowBytes = 2 * kPanel, kWarpPanels = 4;
inline constexpr int kMaxWeightStages = 4, kMaxXStages = 8;
/// Tensor-core kernels count along k in 32 bits.
inline constexpr int kMaxTensorCoreK = 1 << 28;

/// How much of k the main loop takes in a step. A step along a row is whole groups of any format.
constexpr int step_length(bool transpose) { return transpose ? 256 : 128; }

/// A stage of x on sm_90: at most 16 KiB where two blocks may share a multiprocessor, or else 32.
constexpr int sm90_stage_panels(int tokens, bool transpose) {
  const int of_step = step_length(transpose) / kPanel, most = (tokens <= 64 ? 128 : 256) / tokens;
  return most < of_step ? most : of_step;
}

/// A stage of weights has kTileColumns rows of [codes | scales | biases]. Each part is the aligned
/// 16-byte vectors that cover what a step needs of that row.
struct WeightStage {
  constexpr WeightStage(int group, int group_bytes, int scale_bytes, bool has_biases,
                        bool transpose) {
    const int span = transpose ? step_length(true) : kTileColumns;
    const int unit =
        scale_bytes != 0 && group > kChunk ? group_bytes * kChunk / group : group_bytes;
    groups = (span + group - 1) / group;
    is_aligned = unit % 16 == 0;
    code_vectors = (groups * group_bytes + (is_aligned ? 0 : 14) + 15) / 16;
    scale_vectors = scale_bytes == 0 ? 0 : ((groups - 1) * scale_bytes + 31) / 16;
    // An odd number spreads rows over the banks.
    row_bytes = 16 * ((code_vectors + (has_biases ? 2 : 1) * scale_vectors) | 1);
  }
  constexpr int bytes() const { return kTileColumns * row_bytes; }

  int groups = 0, code_vectors = 0, scale_vectors = 0, row_bytes = 0;
  bool is_aligned = false;  ///< Whether a row's codes always start on a vector.
};

}  // namespace brazen::cuda
