#pragma once

// Products of chosen matrices, and over chosen parts of the depth.

#include "cuda/kernels/dense/group_tile.cuh"
#include "cuda/kernels/dense/plain_tile.cuh"
#include "cuda/kernels/dense/tensor_tile.cuh"

namespace brazen::cuda {

/// Values past int64 saturate.
__forceinline__ int64_t integer_at(const Integers& integers, const Walk& batch, int64_t index) {
  const int64_t at = batch.offset(index, integers.steps);
  const auto read = [&](auto sample) -> uint64_t {
    return static_cast<const decltype(sample)*>(integers.data)[at];
  };
  const int bytes = integers.bytes, unused = 64 - 8 * bytes;
  const int64_t bits = bytes == 4   ? read(uint32_t{})
                       : bytes == 8 ? read(uint64_t{})
                       : bytes == 2 ? read(uint16_t{})
                                    : read(uint8_t{});
  if (integers.is_signed) return bits << unused >> unused;
  return bits < 0 ? ~uint64_t{0} >> 1 : bits;
}

/// The matrix that a pair picks on one side, or -1.
__forceinline__ int64_t picked(const GatherArgs& args, int side, int64_t pair) {
  const int64_t index = integer_at(args.indices[side], args.operands.batch, pair);
  const int64_t count = args.counts[side];
  return index < -count || index >= count ? -1 : index < 0 ? index + count : index;
}

/// The matrix of b that a pair needs, or -1 if its product is zero.
__forceinline__ int64_t right_of(const GatherArgs& args, int64_t pair) {
  const int64_t left = picked(args, 0, pair), right = picked(args, 1, pair);
  return left < 0 ? -1 : right;
}

/// One block sorts the pairs by their matrix of b, and cuts each matrix's rows into tiles. The
/// order within a group is left to chance, since no row's result depends on its place in a tile.
__global__ __launch_bounds__(kGroupingThreads) void group_pairs(
    const __grid_constant__ GatherArgs args) {
  // Group 0 has the pairs whose product is zero.
  __shared__ int sizes[kGroupingThreads], tiles[kGroupingThreads], places[kGroupingThreads];
  const int group = threadIdx.x, groups = args.counts[1] + 1;
  const int64_t rows = args.rows_of_pair.divisor;
  sizes[group] = 0;
  await_inputs();
  __syncthreads();
  for (int64_t pair = threadIdx.x; pair < args.pairs; pair += kGroupingThreads) {
    atomicAdd(&sizes[right_of(args, pair) + 1], 1);
  }
  __syncthreads();
  tiles[group] = (sizes[group] * rows + args.tile_rows - 1) / args.tile_rows;
  __syncthreads();
  int first = 0, first_tile = 0, all_tiles = 0;
  for (int other = 0; other < groups; ++other) {
    if (other < group) first += sizes[other], first_tile += tiles[other];
    all_tiles += tiles[other];
  }
  places[group] = first;
  for (int i = 0; i < tiles[group]; ++i) {
    args.row_tiles[first_tile + i] = {group - 1, first * rows + i * args.tile_rows,
                                      (first + sizes[group]) * rows};
  }
  for (int64_t i = all_tiles + threadIdx.x; i < args.row_tile_count; i += kGroupingThreads) {
    args.row_tiles[i] = {};
  }
  __syncthreads();
  for (int64_t pair = threadIdx.x; pair < args.pairs; pair += kGroupingThreads) {
    args.order[atomicAdd(&places[right_of(args, pair) + 1], 1)] = pair;
  }
}

/// The rows of a are dense. Those of the output are numbered through the pairs.
template <class Tile>
__global__ __launch_bounds__(Tile::kThreads, Tile::kLeastBlocks) void gathered_product(
    const __grid_constant__ GatherArgs args) {
  using T = typename Tile::Left;
  __shared__ const T* sources[Tile::kRows];
  __shared__ T* destinations[Tile::kRows];
  const Operands& x = args.operands;
  const auto matrix = [&](int side, int64_t index) {
    return static_cast<const T*>(x.factors[side].data) + index * args.matrix_strides[side];
  };
  int64_t index = blockIdx.x;
  const int64_t first_column = x.tiles[1].split(index) * Tile::kColumns;
  await_inputs();
  RowTile tile;
  if (args.order != nullptr) {
    tile = args.row_tiles[index];
    if (tile.begin == tile.end) return;
  } else {
    const int64_t first_row = x.tiles[0].split(index) * Tile::kRows;
    tile = {right_of(args, index), index * x.lines[0] + first_row, (index + 1) * x.lines[0]};
  }
  for (int i = threadIdx.x; i < Tile::kRows; i += Tile::kThreads) {
    sources[i] = destinations[i] = nullptr;
    int64_t pair = tile.begin + i;
    if (pair >= tile.end) continue;
    const int64_t row = args.rows_of_pair.split(pair);
    if (args.order != nullptr) pair = args.order[pair];
    sources[i] = matrix(0, picked(args, 0, pair)) + row * x.factors[0].strides[0];
    destinations[i] = static_cast<T*>(x.out.data) + (pair * x.lines[0] + row) * x.lines[1];
  }
  __syncthreads();
  Tile::run(
      x, [&](int row) { return sources[row]; },
      lines_from(x, 1, matrix(1, tile.right), first_column),
      DepthRange{0, tile.right < 0 ? 0 : x.depth},
      [&](int row, int across, const auto& sums) {
        const int64_t column = first_column + across;
        if (T* to = destinations[row]) store_run(to + column, x.lines[1] - column, sums);
      });
}

template <class Tile>
__global__ __launch_bounds__(Tile::kThreads, Tile::kLeastBlocks) void segmented_product(
    const __grid_constant__ SegmentedArgs args) {
  using T = typename Tile::Left;
  const Operands& x = args.operands;
  const auto [index, first_row, first_column] = Corner<Tile>(x);
  const auto bound = [&, at = index](int which, int64_t least) {
    const int64_t value = integer_at(args.bounds[which], x.batch, at);
    return value < least ? least : value > x.depth ? x.depth : value;
  };
  const int64_t begin = bound(0, 0);
  T* out = static_cast<T*>(x.out.data) + index * x.lines[0] * x.lines[1];
  Tile::run(x, lines_from(x, 0, static_cast<const T*>(x.factors[0].data), first_row),
            lines_from(x, 1, static_cast<const T*>(x.factors[1].data), first_column),
            DepthRange{begin, bound(1, begin)}, Place<T>(x, out, first_row, first_column));
}

}  // namespace brazen::cuda
