#pragma once

#include "core/tensor.h"
#include "cuda/kernels/scheduler/args.h"

namespace brazen::cuda {

/// The most tiles that can have tokens, since each expert's last may not be full.
int64_t most_token_tiles(int64_t products, int64_t rows, int64_t experts, int tile_tokens);

/// Gathered products in order of their experts, and cut into tiles. The host never learns how many
/// each expert has, so it launches all the tiles that there could be. Spare ones have no tokens.
struct SortedByExpert {
  TokenTile* tiles;
  Placed* order;
  int64_t tile_count;
  Buffer memory;
};

SortedByExpert sort_by_expert(const Routing& routing, int tile_tokens);

}  // namespace brazen::cuda
