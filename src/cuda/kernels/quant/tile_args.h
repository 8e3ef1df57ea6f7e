#pragma once

// Arguments of the kernels that multiply a tile of tokens, which are rows of x, by packed weights.

#include "cuda/kernels/quant/product_args.h"
#include "cuda/kernels/scheduler/args.h"

namespace brazen::cuda {

inline constexpr int kTileThreads = 256;
inline constexpr int kTileColumns = 128;

/// A block makes one tile of tokens by kTileColumns. The grid's y axis splits the sum.
struct Tiling {
  Products products;
  Divider m, tiles_per_product;
  int tokens;  ///< The most in a tile.
  uint32_t token_tiles, column_tiles;
  /// Null unless the products are gathered. Spare tiles have no tokens.
  TokenTile* tiles;
  Placed* order;

  int64_t split_length;  ///< The part of k that one block sums.
  float* partial_sums;   ///< For each block.
  uint32_t* arrivals;    ///< For each tile of the output, starting at zero.
};

/// The general kernel's tile, and how much of k it takes in a step.
inline constexpr int kGeneralTokens = 64, kGeneralStep = 64;
inline constexpr int kGeneralSharedBytes = 4 * kGeneralStep * (kTileColumns + 4 + kGeneralTokens);

/// Tensor cores read x in panels of 64 columns: see arrange.cuh.
inline constexpr int kPanel = 64, kPanelRowBytes = 2 * kPanel;

/// Tensor-core kernels count along k in 32 bits.
inline constexpr int kLongestTensorSum = 1 << 28;

/// How much of k a tensor-core kernel takes in a step. A step along a row covers a whole block of
/// any format.
constexpr int step_length(bool transpose) { return transpose ? 256 : 128; }

/// wgmma's ring of x has slots of this many panels: at most 16 KiB where two blocks may share a
/// multiprocessor, and otherwise 32.
constexpr int panels_per_slot(int tokens, bool transpose) {
  const int of_step = step_length(transpose) / kPanel, most = (tokens <= 64 ? 128 : 256) / tokens;
  return most < of_step ? most : of_step;
}

/// From row to row of halves in shared memory, so that eight rows lie in different banks.
inline constexpr int kTileRowBytes = 2 * kTileColumns + 16;

/// The aligned 16-byte pieces that cover what a step needs of one row of the weights.
struct Window {
  constexpr Window(int group, int group_bytes, int scale_bytes, bool has_biases, bool transpose) {
    const int span = transpose ? step_length(true) : kTileColumns;
    const int piece = scale_bytes != 0 && group > kChunk ? group_bytes * kChunk / group : group_bytes;
    groups = (span + group - 1) / group;
    is_aligned = piece % 16 == 0;
    code_pieces = (groups * group_bytes + (is_aligned ? 0 : 14) + 15) / 16;
    scale_pieces = scale_bytes == 0 ? 0 : ((groups - 1) * scale_bytes + 31) / 16;
    // An odd number spreads rows over the banks.
    row_bytes = 16 * ((code_pieces + (has_biases ? 2 : 1) * scale_pieces) | 1);
  }
  constexpr int slot_bytes() const { return kTileColumns * row_bytes; }

  int groups = 0, code_pieces = 0, scale_pieces = 0, row_bytes = 0;
  bool is_aligned = false;
};

inline constexpr int kMaxWeightSlots = 4, kMaxXSlots = 8;
/// Dynamic shared memory starts with room to align it, then x, then weights, then decoded weights.
inline constexpr int kSharedAlignment = 1024;

struct TensorTileArgs {
  Tiling tiling;
  uint8_t* arranged;    ///< x, in panels.
  int64_t panel_bytes;  ///< From one to the next.
  int x_slots, weight_slots;
  /// Whether the tiles' kernel may start before qmm_arrange has awaited its inputs. It then cannot
  /// read weights ahead, so this pays only if it is short.
  int32_t starts_early;
  int fewest;  ///< Tiles with fewer tokens are left to another launch.
};

/// What a warp takes of a token at once, with 16 bytes for each lane.
inline constexpr int kArrangedPanels = kWarp * 16 / kPanelRowBytes;

struct ArrangeArgs {
  TensorTileArgs tile;
  int64_t panels, arrivals;
};

}  // namespace brazen::cuda
