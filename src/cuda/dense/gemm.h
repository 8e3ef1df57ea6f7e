#pragma once

// `multiply` by our own kernels, which take any size, and convert as they read and write. The
// tensors have the same batch axes, and the addend has the output's dtype and shape.

#include "cuda/dense/blas.h"
#include "cuda/dense/tiles.h"

namespace brazen::cuda {

/// A SimtTile for this output is narrow if a side is at most this long.
inline constexpr int64_t kNarrow = 32;

DenseTile simt_tile_for(const Tensor& out);

void multiply_in_tiles(const Tensor& a, const Tensor& b, const Tensor& out,
                       const Epilogue& epilogue, const DenseTile& tile);

/// Returns false, having written nothing, unless a tile of kernels/dense/gemv_tiles.cuh suits.
bool try_gemv(Tensor a, Tensor b, const Tensor& out, const Epilogue& epilogue);

}  // namespace brazen::cuda
