#pragma once

// The products that cuBLASLt has no good kernel for: skinny ones, mixed dtypes, and lengths past
// 2^31.

#include "cuda/kernels/dense/plain_tile.cuh"
#include "cuda/kernels/dense/skinny_tiles.cuh"

namespace brazen::cuda {

/// Finishes the tile that starts at a row and column of one matrix: scales, adds and stores.
template <class Out>
class Finisher {
  using Sum = Wide<Out>;

 public:
  Finisher(const ProductArgs& args, Out* out, int64_t index, int64_t row, int64_t column)
      : place_(args.operands, out + args.operands.batch.offset(index, args.operands.out.steps), row,
               column),
        strides_(args.addend.strides),
        alpha_(narrow<Sum>(args.alpha)),
        beta_(narrow<Sum>(args.beta)) {
    if (args.addend.data == nullptr) return;
    addend_ = matrix_at<Out>(args.addend, args.operands.batch, index) + row * strides_[0] +
              column * strides_[1];
  }

  __forceinline__ void operator()(int down, int across, Run<Sum> sums) const {
#pragma unroll
    for (Sum& sum : sums.items) sum = sum * alpha_;
    if (addend_ != nullptr && down < place_.rows) {
#pragma unroll
      for (int i = 0; i < kRun; ++i) {
        if (across + i >= place_.columns) break;
        sums[i] = sums[i] + beta_ * widen(addend_[down * strides_[0] + (across + i) * strides_[1]]);
      }
    }
    place_(down, across, sums);
  }

 private:
  Place<Out> place_;
  const int64_t* strides_;
  const Out* addend_ = nullptr;
  Sum alpha_, beta_;
};

/// If the depth is split, the output's matrices for each part follow those of the part before.
template <class Tile, class Out>
__global__ __launch_bounds__(Tile::kThreads, Tile::kLeastBlocks) void tiled_product(
    const __grid_constant__ ProductArgs args) {
  const Operands& x = args.operands;
  int64_t index = blockIdx.x;
  const int64_t first_column = x.tiles[1].split(index) * Tile::kColumns;
  const int64_t part = args.parts.split(index);
  const int64_t first_row = x.tiles[0].split(index) * Tile::kRows;
  const int64_t begin = part * args.part_depth;
  Out* out = static_cast<Out*>(x.out.data) + part * args.size;
  await_inputs();
  Tile::run(
      x, lines_from(x, 0, matrix_at<typename Tile::Left>(x.factors[0], x.batch, index), first_row),
      lines_from(x, 1, matrix_at<typename Tile::Right>(x.factors[1], x.batch, index), first_column),
      DepthRange{begin, x.depth - begin < args.part_depth ? x.depth : begin + args.part_depth},
      Finisher<Out>(args, out, index, first_row, first_column));
}

/// Adds up the parts of a split depth. A thread takes one run, and `tiles` counts rows and runs.
template <class Out>
__global__ __launch_bounds__(kSkinnyThreads,
                             1) void finish_product(const __grid_constant__ ProductArgs args) {
  using Sum = Wide<Out>;
  const Operands& x = args.operands;
  int64_t index = thread_number();
  const int64_t column = x.tiles[1].split(index) * kRun;
  const int64_t first = index * x.lines[1] + column;
  const int64_t row = x.tiles[0].split(index);
  await_inputs();
  if (first >= args.size) return;
  Run<Sum> sums = {};
  // Many loads are started before the first sum, since there are few threads to hide their delay.
  constexpr int kAhead = 64 / sizeof(Sum);
  for (int part = 0; part < args.parts.divisor; part += kAhead) {
    const Sum* start = static_cast<const Sum*>(args.partial_sums) + part * args.size + first;
    Sum terms[kAhead * kRun];
#pragma unroll
    for (int at = 0; at < kAhead * kRun; ++at) {
      const bool exists = part + at / kRun < args.parts.divisor && column + at % kRun < x.lines[1];
      terms[at] = exists ? start[at / kRun * args.size + at % kRun] : Sum(0);
    }
#pragma unroll
    for (int at = 0; at < kAhead * kRun; ++at) sums[at % kRun] = sums[at % kRun] + terms[at];
  }
  Finisher<Out>(args, static_cast<Out*>(x.out.data), index, row, column)(0, 0, sums);
}

}  // namespace brazen::cuda
