#pragma once

// Reduces one axis. Too few lines to fill the GPU are split among blocks, as in split-K.

#include "cuda/kernels/reduce/reducers.cuh"
#include "cuda/kernels/scheduler/tiles.cuh"

namespace brazen::cuda {

/// Publishes the block's `width` states, which its first threads hold. If it is the last split,
/// leaves in each thread a part of result `threadIdx.x % width`, for the block to reduce again.
template <class Reducer, class State>
__forceinline__ bool collect_splits(const ReduceArgs& args, State& state, int width) {
  static_assert(sizeof(State) <= kMaxStateBytes);
  State* partials = static_cast<State*>(args.partials) + int64_t{blockIdx.x} * gridDim.y * width;
  if (threadIdx.x < width) partials[blockIdx.y * width + threadIdx.x] = state;
  if (!is_last_split(blockIdx.x, gridDim.y)) return false;
  state = Reducer::identity();
#pragma unroll 4
  for (int i = threadIdx.x; i < gridDim.y * width; i += kReduceThreads)
    state = Reducer{}(state, partials[i]);
  return true;
}

/// Packs lie along the lines. A line that is split has a whole block for each split.
template <class Reducer, int kPack, int kPacks>
__forceinline__ void reduce_rows_of(auto elements, const ReduceArgs& args) {
  const int64_t row = row_number(), begin = blockIdx.y * args.split_length;
  const bool exists = row < args.lines.count;
  const int64_t end = exists ? min(begin + args.split_length, args.lines.length) : 0;
  const auto line = elements + args.lines.offset(row);
  await_inputs();

  auto state = Reducer::identity();
  const auto absorb = [&](const auto& packs, PackLayout layout) {
    auto values = packs.widened();
    Reducer::template absorb<kPack * kPacks>(
        state, [&](int i) -> auto& { return values[i]; },
        [&](int i) -> uint32_t { return layout.at(i / kPack) + i % kPack; });
  };
  stream_row<kPack, kPacks>(line, args.lines.stride, begin, end, Reducer::neutral(), absorb);
  state = block_reduce(state, Reducer::identity(), Reducer{});
  if (gridDim.y > 1) {
    if (!collect_splits<Reducer>(args, state, 1)) return;
    state = block_reduce(state, Reducer::identity(), Reducer{});
  }
  if (threadIdx.x == 0 && exists) Reducer::store(args, row, state);
}

/// Reduces `count` states in shared memory, as rows of `width`, into the first row.
template <class Reducer, class State>
__forceinline__ void reduce_shared(State* states, int count, int width) {
  __syncthreads();
#pragma unroll 1
  for (int half = count / 2; half >= width; half /= 2) {
#pragma unroll 1
    for (int i = threadIdx.x; i < half; i += kReduceThreads)
      states[i] = Reducer{}(states[i], states[i + half]);
    __syncthreads();
  }
}

/// Packs lie across the lines, and divide a row. The matrices' columns stand side by side, and a
/// block takes a tile of them. One that is split has no more columns than a block has threads.
template <class Reducer, int kPack, int kPacks>
__forceinline__ void reduce_columns_of(auto elements, const ReduceArgs& args) {
  using T = ElementOf<Reducer>;
  using State = typename Reducer::State;
  __shared__ Pack<State, kPack> of_thread[kReduceThreads];
  const int width = kPack << args.lane_bits, depth = kReduceThreads >> args.lane_bits;
  const int64_t first_pack = int64_t{blockIdx.x} << args.lane_bits;
  int64_t matrix = first_pack + (threadIdx.x & (width / kPack - 1));
  const int64_t column = args.row_packs.split(matrix) * kPack;
  const auto top = elements + args.lines.offset(matrix) + column * args.column_stride;
  const int64_t begin = blockIdx.y * args.split_length, stride = args.lines.stride;
  const int64_t end =
      matrix < args.lines.count ? min(begin + args.split_length, args.lines.length) : 0;
  await_inputs();

  auto own = make_pack<kPack>([](int) { return Reducer::identity(); });
#pragma unroll 1
  for (int64_t row = begin + (threadIdx.x >> args.lane_bits); row < end; row += depth * kPacks) {
    const PackLayout rows(row, depth, end);
    Packs<T, kPack, kPacks> packs;
    packs.load_ragged(top + row * stride, depth * stride, Reducer::neutral(),
                      [=](int p) { return rows.count(p) > 0 ? kPack : 0; });
    auto values = packs.widened();
#pragma unroll
    for (int i = 0; i < kPack; ++i) {
      Reducer::template absorb<kPacks>(
          own[i], [&](int p) -> auto& { return values[p * kPack + i]; },
          [&](int p) -> uint32_t { return rows.at(p); });
    }
  }
  of_thread[threadIdx.x] = own;
  State* states = reinterpret_cast<State*>(of_thread);
  reduce_shared<Reducer>(states, kReduceThreads * kPack, width);
  if (gridDim.y > 1) {
    State state = states[threadIdx.x];
    if (!collect_splits<Reducer>(args, state, width)) return;
    states[threadIdx.x] = state;
    reduce_shared<Reducer>(states, kReduceThreads, width);
  }
#pragma unroll 1
  for (int i = threadIdx.x; i < width; i += kReduceThreads) {
    const int64_t at = first_pack * kPack + i;
    if (at < args.lines.count * args.row_packs.divisor * kPack) Reducer::store(args, at, states[i]);
  }
}

template <class Reducer, int kPack, int kPacks>
__global__ __launch_bounds__(kReduceThreads) void reduce_rows(
    const __grid_constant__ ReduceArgs args) {
  reduce_rows_of<Reducer, kPack, kPacks>(static_cast<const ElementOf<Reducer>*>(args.lines.data),
                                         args);
}

template <class Reducer, int kPack, int kPacks>
__global__ __launch_bounds__(kReduceThreads) void reduce_columns(
    const __grid_constant__ ReduceArgs args) {
  reduce_columns_of<Reducer, kPack, kPacks>(static_cast<const ElementOf<Reducer>*>(args.lines.data),
                                            args);
}

}  // namespace brazen::cuda
