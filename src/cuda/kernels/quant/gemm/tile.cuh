#pragma once

// What every quantized gemm shares: finding a block's tile, and that tile's tokens.

#include "cuda/kernels/epilogue/epilogue.cuh"
#include "cuda/kernels/quant/gemm/args.h"
#include "cuda/kernels/scheduler/tiles.cuh"

namespace brazen::cuda {

/// Where a token comes from, and goes to. Gathered ones are numbered in order of their experts.
struct Token {
  Token(const QuantGemmArgs& args, int64_t number)
      : row(args.m.split(number)), product(number), rank(row) {
    if (args.order == nullptr) return;
    const Placed placed = args.order[number];
    product = placed.product;
    rank += placed.rank * args.products.m;
  }

  template <class T>
  const T* x(const Products& products) const {
    return reinterpret_cast<const T*>(products.factors(product).x) + row * products.x_stride;
  }
  int64_t output_row(const Products& products) const { return product * products.m + row; }

  int64_t row, product;
  int64_t rank;  ///< Among those that meet its matrix.
};

/// This block's share of the work.
struct Tile {
  explicit Tile(const QuantGemmArgs& args) {
    const Products& products = args.products;
    const uint2 place = banded_tile(blockIdx.x, args.token_tiles, args.column_tiles);
    column = int64_t{place.x} * kTileColumns;
    k_begin = blockIdx.y * args.split_length;
    k_end = min(k_begin + args.split_length, products.k);
    if (args.tiles != nullptr) {
      const TokenTile tile = args.tiles[place.y];
      first = tile.first;
      tokens = tile.count;
      w = products.first.w;
      w.codes += tile.matrix * products.matrix_strides[Products::kCodes];
      w.scales += tile.matrix * products.matrix_strides[Products::kScales];
      w.biases += tile.matrix * products.matrix_strides[Products::kBiases];
    } else {
      int product = place.y;
      const int64_t row = int64_t{args.tiles_per_product.split(product)} * args.tile_tokens;
      first = product * products.m + row;
      tokens = min(products.m - row, int64_t{args.tile_tokens});
      w = products.factors(product).w;
    }
  }

  Packed w;
  int64_t first, column, k_begin, k_end;
  int tokens;
};

/// Split-K: whether this block has the whole sums of its tile. The whole block calls it.
__forceinline__ bool merge_tile(const QuantGemmArgs& args, auto& sums) {
  return merge_splits<kGemmThreads>(sums, args.partial_sums, blockIdx.x, blockIdx.y, gridDim.y);
}

}  // namespace brazen::cuda
