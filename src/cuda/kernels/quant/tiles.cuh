#pragma once

// What the kernels that multiply tiles share: finding a block's work, and joining split sums.

#include "cuda/kernels/quant/tile_args.h"
#include "cuda/kernels/threads.cuh"

namespace brazen::cuda {

/// Where a token comes from, and goes to.
struct Token {
  int64_t product, row;
  int64_t rank;  ///< Among those that meet its matrix.
};

__forceinline__ Token token_at(const Tiling& tiling, int64_t number) {
  const int64_t row = tiling.m.split(number);
  if (tiling.order == nullptr) return {number, row, row};
  const Placed placed = tiling.order[number];
  return {placed.product, row, placed.rank * tiling.products.m + row};
}

template <class T>
__forceinline__ const T* x_row(const Products& products, const Token& token) {
  return reinterpret_cast<const T*>(products.factors(token.product).x) +
         token.row * products.x_stride;
}

template <class T>
__forceinline__ T* out_row(const Tiling& tiling, int64_t number) {
  const Products& products = tiling.products;
  if (tiling.order != nullptr) {
    const Token token = token_at(tiling, number);
    number = token.product * products.m + token.row;
  }
  return static_cast<T*>(products.out) + number * products.n;
}

/// This block's share of the work.
struct Tile {
  explicit Tile(const Tiling& tiling) {
    // Blocks that run together take a band of tiles of tokens, which stays in the L2 cache while
    // the weights pass by.
    constexpr uint32_t kBand = 8;
    const uint32_t band = blockIdx.x / kBand / tiling.column_tiles * kBand;
    const uint32_t within = blockIdx.x - band * tiling.column_tiles;
    const uint32_t height = min(kBand, tiling.token_tiles - band);
    int number = band + within % height;
    column = int64_t{within / height} * kTileColumns;

    const Products& products = tiling.products;
    k_begin = blockIdx.y * tiling.split_length;
    k_end = min(k_begin + tiling.split_length, products.k);
    if (tiling.tiles != nullptr) {
      const TokenTile tile = tiling.tiles[number];
      first = tile.first;
      tokens = tile.count;
      w = products.first.w;
      w.codes += tile.matrix * products.matrix_strides[Products::kCodes];
      w.scales += tile.matrix * products.matrix_strides[Products::kScales];
      w.biases += tile.matrix * products.matrix_strides[Products::kBiases];
    } else {
      const int64_t row = int64_t{tiling.tiles_per_product.split(number)} * tiling.tokens;
      first = number * products.m + row;
      tokens = min(products.m - row, int64_t{tiling.tokens});
      w = products.factors(number).w;
    }
  }

  Packed w;
  int64_t first, column, k_begin, k_end;
  int tokens;
};

/// Whether this block is the last of its tile to finish. If so, its sums become those of all the
/// splits, added in a fixed order. The whole block must call it.
template <int kCount>
__forceinline__ bool join_splits(const Tiling& tiling, float (&sums)[kCount][4]) {
  if (gridDim.y == 1) return true;
  constexpr int kOfBlock = kCount * kTileThreads;
  float4* const all = reinterpret_cast<float4*>(tiling.partial_sums) +
                      int64_t{blockIdx.x} * gridDim.y * kOfBlock + threadIdx.x;
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    all[blockIdx.y * kOfBlock + i * kTileThreads] = {sums[i][0], sums[i][1], sums[i][2],
                                                     sums[i][3]};
    sums[i][0] = sums[i][1] = sums[i][2] = sums[i][3] = 0;
  }
  __syncthreads();
  bool is_last = false;
  if (threadIdx.x == 0) {
    __threadfence();
    is_last = atomicAdd(tiling.arrivals + blockIdx.x, 1) == gridDim.y - 1;
    __threadfence();
  }
  if (__syncthreads_or(is_last) == 0) return false;
#pragma unroll(kCount <= 4 ? 4 : 1)
  for (int split = 0; split < gridDim.y; ++split) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const float4 part = __ldcg(all + split * kOfBlock + i * kTileThreads);
      sums[i][0] += part.x;
      sums[i][1] += part.y;
      sums[i][2] += part.z;
      sums[i][3] += part.w;
    }
  }
  return true;
}

/// Stores the first `room` of the elements, if there are so many, at any alignment.
template <int kCount, class T>
__forceinline__ void store_some(T* destination, const Pack<T, kCount>& pack, int64_t room) {
  if (room >= kCount && reinterpret_cast<uint64_t>(destination) % sizeof(pack) == 0)
    return store_pack(destination, pack);
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    if (i < room) destination[i] = pack[i];
  }
}

}  // namespace brazen::cuda
