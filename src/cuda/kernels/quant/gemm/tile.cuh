#pragma once

// What every quantized gemm does first and last: finding its tile, and running the epilogue.

#include "cuda/kernels/epilogue/epilogue.cuh"
#include "cuda/kernels/ptx/copy.cuh"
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

  int64_t row, product;
  int64_t rank;  ///< Among those that meet its matrix.
};

/// This block's share of the work.
struct Tile {
  template <class Args>
  explicit Tile(const Args& args) {
    const Products& products = args.products;
    const uint2 place = banded_tile(blockIdx.x, args.token_tiles, args.column_tiles);
    column = int64_t{place.x} * (Args::kIsPaired ? kRowsApart : kTileColumns);
    k_begin = blockIdx.y * args.split_length;
    k_end = min(k_begin + args.split_length, products.k);
    if (args.tiles != nullptr) {
      const TokenTile tile = args.tiles[place.y];
      first = tile.first;
      tokens = tile.count;
      expert = tile.matrix;
      w = products.first.w;
      w.codes += tile.matrix * products.matrix_strides[Products::kCodes];
      w.scales += tile.matrix * products.matrix_strides[Products::kScales];
      w.biases += tile.matrix * products.matrix_strides[Products::kBiases];
    } else {
      int product = place.y;
      const int64_t row = int64_t{args.tiles_per_product.split(product)} * args.tile_tokens;
      first = product * products.m + row;
      tokens = min(products.m - row, int64_t{args.tile_tokens});
      w = products.broadcast_factors(product).w;
    }
    if constexpr (Args::kIsPaired) {
      second = &args.siblings[1];
    } else if constexpr (Args::kIsFused) {
      sibling = matrix_of_block(args.siblings, place.x);
      column -= int64_t{args.siblings[sibling].first_block} * kTileColumns;
      args.siblings[sibling].move(w);
    }
  }

  /// Goes from a row in the first half of the tile's weights to its like in the second.
  Packed second_half(Packed from) const {
    if (second == nullptr) return from.from_row(kRowsApart);
    const int64_t rows = from.rows;
    second->move(from);
    from.rows = rows;
    return from;
  }

  Packed w;
  int64_t first, column, k_begin, k_end;
  int tokens, sibling = 0;
  int64_t expert = 0;
  const Sibling* second = nullptr;  ///< Of a pair.
};

/// If an epilogue only stores, the sums are rounded first, which halves the bytes to move.
template <class Epilogue>
struct StagedSum {
  using Type = float;
};
template <class T>
struct StagedSum<Store<T>> {
  using Type = T;
};

/// Merges split-K's parts, and hands the sums to the epilogue through shared memory, where they
/// take the place of all else. The whole block calls it. `place(i, j)` gives the column (x) and the
/// token (y) of this thread's `sums[i][j]`.
template <class Epilogue, class Args, int kCount>
__forceinline__ void finish_tile(const Args& args, const Tile& tile, float (&sums)[kCount][4],
                                 auto place) {
  if (!merge_splits<kGemmThreads>(sums, args.partial_sums, blockIdx.x, blockIdx.y, gridDim.y))
    return;
  using Staged = typename StagedSum<Epilogue>::Type;
  TileRow<Staged>* const rows = shared_memory<TileRow<Staged>>();
  __shared__ int64_t output_rows[8 * kCount];
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const auto values = narrow_pack<Staged>(bit_cast<Pack<float, 4>>(sums[i]));
#pragma unroll
    for (int j = 0; j < 4; ++j) rows[place(i, j).y][place(i, j).x] = values[j];
  }
  if (threadIdx.x < tile.tokens) {
    const Token token(args, tile.first + threadIdx.x);
    output_rows[threadIdx.x] = token.product * args.products.m + token.row;
  }
  __syncthreads();
  if constexpr (Args::kIsFused) {
    Epilogue::template finish<8 * kCount>(args, tile, rows, output_rows);
  } else {
    const Epilogue epilogue(args.epilogue, 0, tile.column);
    constexpr int kWidth = 16 / sizeof(Staged), kLanes = kTileColumns / kWidth;
    const int column = threadIdx.x % kLanes * kWidth;
#pragma unroll 1
    for (int token = threadIdx.x / kLanes; token < tile.tokens; token += kGemmThreads / kLanes)
      epilogue(output_rows[token], column, load_pack<kWidth>(&rows[token][column]));
  }
}

}  // namespace brazen::cuda
