#pragma once

// Attention for many queries, with no score ever in memory.

#include "cuda/kernels/fast/tile_block.cuh"

namespace brazen::cuda {

/// A block keeps a tile of rows, and a slice of their values (the grid's y), through all the keys
/// that they see. The values run a step behind the keys, so that one step's weighted sum can go on
/// during the next one's softmax.
template <class Tiles>
__global__ __launch_bounds__(Tiles::kThreads,
                             1) void attend_many(const __grid_constant__ PrefillArgs launch) {
  using T = typename Tiles::Element;
  using Unit = typename Tiles::Unit;
  constexpr int kStep = Tiles::kStep;
  const AttentionArgs& args = launch.attention;
  await_inputs();
  QueryBlock<Tiles> block(args, launch.order);
  const int begin = block.sight.begin, end = block.sight.end;
  const int column = blockIdx.y * Tiles::kValueWidth;

  const typename Tiles::KeptKeys queries{shared_memory()};
  const typename Tiles::StepKeys keys{queries[1].data};
  const typename Tiles::StepValues values{keys[Tiles::kStages].data};
  int copied = begin;
  const auto copy = [&](int stage) {
    if (copied < end) block.fill_keys(keys[stage], copied, end);
    if (copied > begin && copied - kStep < end)
      block.fill_values(values[stage], copied - kStep, end, column);
    copied += kStep;
  };

  Fragment<Tiles::kValueWidth> sums = {};
  if (begin < end) {
    block.fill_rows(queries, args.q, args.key_width);
    auto steps = start_steps<Tiles>(copy);
    Fragment<kStep> scores = {};
    steps.take([&] { Unit::dots(scores, queries, block.warp_row, keys); });
    Unit::template finish<0>(scores);
    float2 factors = block.weigh(scores, begin);

    // The loop begins with the wait for the sums, which the assembler would otherwise move up
    // past the softmax.
    const auto ready_weights = [&] {
      Unit::template finish<0>(sums);
      scale_rows(sums, factors);
      return typename Tiles::Weights(scores);
    };
#pragma unroll 1
    for (int key = begin + kStep; key < end; key += kStep) {
      auto weights = ready_weights();
      steps.take([&] {
        Unit::dots(scores, queries, block.warp_row, keys[steps.stage()]);
        Unit::add_weighted(sums, weights, values[steps.stage()]);
      });
      Unit::template finish<1>(scores);
      factors = block.weigh(scores, key);
    }
    auto weights = ready_weights();
    steps.take([&] { Unit::add_weighted(sums, weights, values[steps.stage()]); });
    Unit::template finish<0>(sums);
    steps.finish();
  }

#pragma unroll
  for (int r = 0; r < 2; ++r) {
    const Query query = block.query(r);
    const SoftmaxRow state = block.softmax.row(r);
    store_row(query.row_of<T>(args.out) + column,
              block.has_query(r) ? args.value_width - column : 0, sums, r,
              state.normalizer<Tiles>(args, query.head));
  }
}

}  // namespace brazen::cuda
