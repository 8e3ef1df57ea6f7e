#pragma once

// Attention for many queries, with no score ever in memory.

#include "cuda/kernels/fast/scores.cuh"

namespace brazen::cuda {

/// A block keeps a tile of rows, and a slice of their values (the grid's y), through all the keys
/// that they see. The values run a step behind the keys, so that one step's weighted sum can go on
/// during the next one's softmax.
template <class Tiles>
__global__ __launch_bounds__(Tiles::kThreads,
                             1) void attend_many(const __grid_constant__ PrefillArgs launch) {
  using T = typename Tiles::Element;
  using Unit = typename Tiles::Unit;
  constexpr int kThreads = Tiles::kThreads, kStep = Tiles::kStep;
  const AttentionArgs& args = launch.attention;
  const BlockWork work(launch.order);
  await_inputs();
  if (work.pair >= args.pairs) return;
  const HeadPair pair(args, work.pair);
  // Under a causal mask the last rows take longest, so they go first.
  const int first_row =
      (static_cast<int>(launch.order.tiles.divisor) - 1 - work.tile) * Tiles::kRows;
  const int warp_row = warp_in_block() * kWarpRows;
  const int first_column = blockIdx.y * Tiles::kValueWidth,
            columns = args.value_width - first_column;
  const Sight sight = Sight::of_rows<Tiles>(args, pair, first_row);
  const auto masker = masker_of_rows<typename Tiles::Mask>(args, pair, first_row + warp_row);

  const typename Tiles::KeptKeys queries{shared_memory()};
  const typename Tiles::StepKeys keys{queries[1].data};
  const typename Tiles::StepValues values{keys[Tiles::kStages].data};
  const T *key_head = pair.head_of<T>(args.k), *value_head = pair.head_of<T>(args.v) + first_column;
  int copied = sight.begin;
  const auto copy = [&](int stage) {
    if (copied < sight.end) {
      keys[stage].template fill<kThreads>(key_head, args.k.strides.position, copied, sight.end,
                                          args.key_width);
    }
    if (copied > sight.begin && copied - kStep < sight.end) {
      values[stage].template fill<kThreads>(value_head, args.v.strides.position, copied - kStep,
                                            sight.end, columns);
    }
    copied += kStep;
  };

  RunningSoftmax softmax(Tiles::pending_scale(args));
  Fragment<Tiles::kValueWidth> sums = {};
  if (sight.begin < sight.end) {
    fill_with_rows<kThreads, T>(queries, args, args.q, pair, first_row, args.key_width);
    auto steps = start_steps<Tiles>(copy);
    Fragment<kStep> scores = {};
    steps.take([&] { Unit::dots(scores, queries, warp_row, keys); });
    Unit::template finish<0>(scores);
    masker.apply(scores, args.keys, sight, sight.begin, args.scale);
    float2 factors = softmax.weigh(scores);

    // The loop begins with the wait for the sums, which the assembler would otherwise move up
    // past the softmax.
    const auto ready_weights = [&] {
      Unit::template finish<0>(sums);
      scale_rows(sums, factors);
      return typename Tiles::Weights(scores);
    };
#pragma unroll 1
    for (int key = sight.begin + kStep; key < sight.end; key += kStep) {
      auto weights = ready_weights();
      steps.take([&] {
        Unit::dots(scores, queries, warp_row, keys[steps.stage()]);
        Unit::add_weighted(sums, weights, values[steps.stage()]);
      });
      Unit::template finish<1>(scores);
      masker.apply(scores, args.keys, sight, key, args.scale);
      factors = softmax.weigh(scores);
    }
    auto weights = ready_weights();
    steps.take([&] { Unit::add_weighted(sums, weights, values[steps.stage()]); });
    Unit::template finish<0>(sums);
    steps.finish();
  }

#pragma unroll
  for (int r = 0; r < 2; ++r) {
    const int row = first_row + warp_row + lane_row(r);
    const Query query(args, pair, row);
    const float factor = softmax.row(r).normalizer<Tiles>(args, query.head);
    store_row(query.row_of<T>(args.out) + first_column, row < args.rows ? columns : 0, sums, r,
              factor);
  }
}

}  // namespace brazen::cuda
