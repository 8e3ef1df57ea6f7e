#pragma once

// The quantized products for many tokens, which are rows of x.

#include "cuda/expert_sort.h"
#include "cuda/kernels/quant/gemm/fused_args.h"
#include "cuda/quant/product.h"

namespace brazen::cuda {

/// What a gemm multiplies with: float32 multiply-adds, `mma.sync` or `wgmma`.
enum class Mma : uint8_t { simt, sm80, sm90 };

inline constexpr int kMinTileTokens = 16, kMaxTileTokens = 256;
constexpr int max_tile_tokens(Mma mma) { return mma == Mma::sm90 ? kMaxTileTokens : 64; }

/// One instance of a kernel. Only those on tensor cores have stages.
struct GemmTile {
  int tokens = 0;  ///< The most that it takes.
  int x_stages = 0, weight_stages = 0;
  int shared_bytes = 0;
  int resident_blocks = 1;  ///< That are meant to share a multiprocessor.
};

struct GemmConfig {
  Mma mma;
  int splits = 1;  ///< Split-K: at most this many blocks share each sum.
  GemmTile tile;
  /// If it has tokens, a second launch takes the gathered tiles that fit in it.
  GemmTile small_tile;
};

/// What a gemm's first launches make of x and the indices.
struct GemmInputs {
  int tile_tokens = 0;  ///< For which they were sorted.
  SortedByExpert sorted{};
  Tensor panels;
  bool starts_early = false;
};

/// What makes a gemm on tensor cores do a whole step of op::kFusedLinear. Its product is then these
/// as one, in whole tiles.
struct GemmFusion {
  std::span<const QuantizedProduct> products;
  bool is_paired;
  std::string epilogue;
  const ProgramArgs& programs;
};

/// The most stages with which `blocks` blocks fit in a multiprocessor's shared memory. If none do,
/// the result has no tokens.
GemmTile deepest_pipeline(const QuantizedProduct& p, Mma mma, int tokens, int blocks);

/// The most tiles that a product's tokens can make.
int64_t token_tiles(const Products& products, int tokens);

bool supports_gemm(const QuantizedProduct& p, Mma mma);
void launch_gemm(const QuantizedProduct& p, const GemmConfig& config,
                 const GemmFusion* fusion = nullptr);

/// Decodes a single matrix of weights to memory, in the dtype of x, and calls cuBLASLt.
bool supports_dequantize_cublas(const QuantizedProduct& p);
void launch_dequantize_cublas(const QuantizedProduct& p);

}  // namespace brazen::cuda
