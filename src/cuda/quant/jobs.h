#pragma once

// Divides x @ W^T among the blocks of the kernels for few rows of x.

#include <algorithm>

#include "core/error.h"
#include "cuda/kernels/quant/few_rows_args.h"
#include "cuda/quant/product.h"
#include "cuda/tensors.h"

namespace brazen::cuda {

/// Jobs of `tokens` rows of x and up to `most_tiles` tiles of `tile_rows`. They come in whole waves
/// where there are enough, and all read as many bytes.
inline Jobs jobs_of(const QuantizedProduct& product, int64_t tokens, int64_t tile_rows,
                    int64_t most_tiles, int64_t wave) {
  // Kernels count a row's bytes, and their jobs, in 32 bits.
  constexpr int64_t kMostColumns = int64_t{1} << 28;
  const Products& p = product.args;
  const int64_t token_groups = ceil_div(p.m, tokens), passes = p.count * token_groups;
  const int64_t tiles = ceil_div(p.n, tile_rows);
  const int64_t wanted = round_up(passes * ceil_div(tiles, most_tiles), wave);
  const int64_t rows = ceil_div(p.n, std::min(wanted / passes, tiles));
  const int64_t row_groups = ceil_div(p.n, rows);
  if (p.k > kMostColumns || passes * row_groups > INT32_MAX) {
    fail("quantized_matmul", "A product of shape ", product.out.shape, " that sums ", p.k,
         " terms is too large for the GPU.");
  }
  return {p, divider_by(token_groups), divider_by(row_groups), static_cast<int>(rows),
          static_cast<int>(passes * row_groups)};
}

}  // namespace brazen::cuda
