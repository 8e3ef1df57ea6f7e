#pragma once

// The ways to compute a quantized product, and the choice between them.

#include "cuda/kernels/quant/tile_args.h"
#include "cuda/quant/product.h"

namespace brazen::cuda {

enum class Tier : uint8_t { few_rows, strips, general, mma, wgmma, dense };

/// The rings in a tensor-core kernel's shared memory.
struct Rings {
  int x_slots = 0, weight_slots = 0;
  int bytes = 0;
  int blocks = 1;  ///< That are meant to share a multiprocessor.
};

struct TierChoice {
  Tier tier = Tier::general;
  int tokens = kGeneralTokens;  ///< The most in a tile.
  int splits = 1;               ///< At most this many blocks share each sum.
  Rings rings;
  /// If not 0, gathered tiles with no more tokens than this get a kernel of their own.
  int small_tokens = 0;
  Rings small_rings;
};

/// The heuristic, which BRAZEN_QMM_TIER overrides (docs/cuda-kernels.md).
TierChoice choose_tier(const QuantizedProduct& product);

/// The most tiles that a product's tokens can make.
int64_t token_tiles(const Products& products, int tokens);

/// Runs the general, mma or wgmma tier.
void multiply_tiles(const QuantizedProduct& product, const TierChoice& choice);

}  // namespace brazen::cuda
