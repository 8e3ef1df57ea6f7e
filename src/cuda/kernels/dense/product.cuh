#pragma once

// The products that cuBLASLt has no good kernel for: mixed dtypes, and lengths past 2^31.

#include "cuda/kernels/dense/plain_tile.cuh"

namespace brazen::cuda {

/// Scales a run of sums, adds the addend's, and stores what lies inside the output.
template <class Out, class Sum>
__forceinline__ void finish_run(const ProductArgs& args, Out* out, const Out* addend, int64_t row,
                                int64_t column, Run<Sum> sums) {
  const int64_t room = args.operands.lines[1] - column;
#pragma unroll
  for (int i = 0; i < kRun; ++i) {
    sums[i] = sums[i] * narrow<Sum>(args.alpha);
    if (args.addend.data != nullptr && i < room) {
      const int64_t at = row * args.addend.strides[0] + (column + i) * args.addend.strides[1];
      sums[i] = sums[i] + narrow<Sum>(args.beta) * widen(addend[at]);
    }
  }
  store_run(out + row * args.operands.out.strides[0] + column, room, sums);
}

template <class Tile, class Out>
__global__ __launch_bounds__(Tile::kThreads, Tile::kLeastBlocks) void tiled_product(
    const __grid_constant__ ProductArgs args) {
  using Sum = typename Tile::Sum;
  const Operands& x = args.operands;
  int64_t index = blockIdx.x;
  const int64_t first_column = x.tiles[1].split(index) * Tile::kColumns;
  const int64_t part = args.parts.split(index);
  const int64_t first_row = x.tiles[0].split(index) * Tile::kRows;
  const int64_t begin = part * args.part_depth;
  Out* out = matrix_at<Out>(x.out, x.batch, index);
  const Out* addend = matrix_at<Out>(args.addend, x.batch, index);
  Sum* partial_sums =
      static_cast<Sum*>(args.partial_sums) + part * args.size + index * x.lines[0] * x.lines[1];
  await_inputs();
  Tile::run(
      x, lines_from(x, 0, matrix_at<typename Tile::Left>(x.factors[0], x.batch, index), first_row),
      lines_from(x, 1, matrix_at<typename Tile::Right>(x.factors[1], x.batch, index), first_column),
      DepthRange{begin, x.depth - begin < args.part_depth ? x.depth : begin + args.part_depth},
      [&](int down, int across, const Run<Sum>& sums) {
        const int64_t row = first_row + down, column = first_column + across;
        if (row >= x.lines[0]) return;
        if (args.partial_sums == nullptr) return finish_run(args, out, addend, row, column, sums);
        store_run(partial_sums + row * x.lines[1] + column, x.lines[1] - column, sums);
      });
}

/// Adds up the parts of a split depth. A thread takes one run, and `tiles` counts rows and runs.
template <class Out>
__global__ void finish_product(const __grid_constant__ ProductArgs args) {
  using Sum = Wide<Out>;
  const Operands& x = args.operands;
  int64_t index = thread_number();
  const int64_t column = x.tiles[1].split(index) * kRun;
  const int64_t first = index * x.lines[1] + column;
  const int64_t row = x.tiles[0].split(index);
  await_inputs();
  if (first >= args.size) return;
  Run<Sum> sums = {};
#pragma unroll 4
  for (int part = 0; part < args.parts.divisor; ++part) {
    const Sum* terms = static_cast<const Sum*>(args.partial_sums) + part * args.size + first;
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      if (column + i < x.lines[1]) sums[i] = sums[i] + terms[i];
    }
  }
  finish_run(args, matrix_at<Out>(x.out, x.batch, index),
             matrix_at<Out>(args.addend, x.batch, index), row, column, sums);
}

}  // namespace brazen::cuda
