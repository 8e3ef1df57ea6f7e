#pragma once

// Folds one axis. Where lines are cut into pieces, the last block to finish one combines them all,
// in an order that does not depend on which block that is.

#include "cuda/kernels/reduce/folds.cuh"
#include "cuda/kernels/reduce/packs.cuh"
#include "cuda/kernels/scheduler/tiles.cuh"

namespace brazen::cuda {

/// The pieces of `width` results lie side by side. Each thread combines some of one result's.
template <class Fold, class State>
__forceinline__ State combine_pieces(const State* partials, int width) {
  static_assert(sizeof(State) <= kMaxStateBytes);
  State state = Fold::identity();
#pragma unroll 4
  for (int i = threadIdx.x; i < gridDim.y * width; i += kFoldThreads) {
    state = Fold::combine(state, partials[i]);
  }
  return state;
}

/// Packs lie along the lines. A line that is cut has a whole block for each piece.
template <class Fold, int kPack, int kPacks>
__global__ __launch_bounds__(kFoldThreads) void fold_rows(const __grid_constant__ FoldArgs args) {
  using T = typename Fold::Element;
  using State = typename Fold::State;
  const int lanes = 1 << args.lane_bits, lane = threadIdx.x & (lanes - 1), gap = lanes * kPack;
  const int64_t row = thread_number() >> args.lane_bits;
  const bool exists = row < args.lines.count;
  const T* line = start_of<T>(args.lines, row);
  const int64_t begin = blockIdx.y * args.piece, stride = kPack > 1 ? 1 : args.lines.stride;
  const int64_t end = exists ? min(begin + args.piece, args.lines.length) : 0;
  await_inputs();

  State state = Fold::identity();
#pragma unroll 1
  for (int64_t first = begin + lane * kPack; first < end; first += gap * kPacks) {
    const int left = elements_left(first, end);
    const Share<T, kPack, kPacks> share(line + first * stride, gap * stride, Fold::neutral(),
                                        [=](int p) { return left - p * gap; });
    state = Fold::absorb(state, share.values,
                         [=](int i) -> uint32_t { return first + i / kPack * gap + i % kPack; });
  }
  state = combine_threads<Fold>(state, lanes);
  if (gridDim.y > 1) {
    State* partials = static_cast<State*>(args.partials) + row * gridDim.y;
    if (lane == 0) partials[blockIdx.y] = state;
    if (!is_last_split(blockIdx.x, gridDim.y)) return;
    state = combine_threads<Fold>(combine_pieces<Fold>(partials, 1), lanes);
  }
  if (lane == 0 && exists) Fold::store(args, row, state);
}

/// Folds `count` states in shared memory, as rows of `width`, into the first row.
template <class Fold, class State>
__forceinline__ void fold_shared(State* states, int count, int width) {
  __syncthreads();
#pragma unroll 1
  for (int half = count / 2; half >= width; half /= 2) {
#pragma unroll 1
    for (int i = threadIdx.x; i < half; i += kFoldThreads) {
      states[i] = Fold::combine(states[i], states[i + half]);
    }
    __syncthreads();
  }
}

/// Packs lie across the lines, and divide a row. The matrices' columns stand side by side, and a
/// block takes a tile of them. One that is cut has no more columns than a block has threads.
template <class Fold, int kPack, int kPacks>
__global__ __launch_bounds__(kFoldThreads) void fold_columns(
    const __grid_constant__ FoldArgs args) {
  using T = typename Fold::Element;
  using State = typename Fold::State;
  __shared__ Pack<State, kPack> of_thread[kFoldThreads];
  const int width = kPack << args.lane_bits, depth = kFoldThreads >> args.lane_bits;
  const int64_t first_pack = int64_t{blockIdx.x} << args.lane_bits;
  int64_t matrix = first_pack + (threadIdx.x & (width / kPack - 1));
  const int64_t column = args.row_packs.split(matrix) * kPack;
  const T* top = start_of<T>(args.lines, matrix) + column * args.column_stride;
  const int64_t begin = blockIdx.y * args.piece, stride = args.lines.stride;
  const int64_t end = matrix < args.lines.count ? min(begin + args.piece, args.lines.length) : 0;
  await_inputs();

  Pack<State, kPack> own;
#pragma unroll
  for (int i = 0; i < kPack; ++i) own[i] = Fold::identity();
#pragma unroll 1
  for (int64_t row = begin + (threadIdx.x >> args.lane_bits); row < end; row += depth * kPacks) {
    const int left = elements_left(row, end);
    const Share<T, kPack, kPacks> share(top + row * stride, depth * stride, Fold::neutral(),
                                        [=](int p) { return p * depth < left ? kPack : 0; });
#pragma unroll
    for (int i = 0; i < kPack; ++i) {
      Wide<T> values[kPacks];
#pragma unroll
      for (int p = 0; p < kPacks; ++p) values[p] = share.values[p * kPack + i];
      own[i] = Fold::absorb(own[i], values, [=](int p) -> uint32_t { return row + p * depth; });
    }
  }
  of_thread[threadIdx.x] = own;
  State* states = reinterpret_cast<State*>(of_thread);
  fold_shared<Fold>(states, kFoldThreads * kPack, width);
  if (gridDim.y > 1) {
    State* partials = static_cast<State*>(args.partials) + int64_t{blockIdx.x} * gridDim.y * width;
    if (threadIdx.x < width) partials[blockIdx.y * width + threadIdx.x] = states[threadIdx.x];
    if (!is_last_split(blockIdx.x, gridDim.y)) return;
    states[threadIdx.x] = combine_pieces<Fold>(partials, width);
    fold_shared<Fold>(states, kFoldThreads, width);
  }
#pragma unroll 1
  for (int i = threadIdx.x; i < width; i += kFoldThreads) {
    const int64_t at = first_pack * kPack + i;
    if (at < args.lines.count * args.row_packs.divisor * kPack) Fold::store(args, at, states[i]);
  }
}

}  // namespace brazen::cuda
