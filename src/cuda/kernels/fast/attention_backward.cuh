#pragma once

// Attention's cotangents in two passes, one that keeps queries and one that keeps keys. Each finds
// the scores again, so none is stored, and each sum has one owner, so none needs atomics.

#include "cuda/kernels/fast/scores.cuh"

namespace brazen::cuda {

/// The dot product of a query's output and its cotangent, by the four lanes of its row.
template <class Tiles>
__forceinline__ float mean_cotangent(const AttentionBackwardArgs& launch, Query query) {
  using T = typename Tiles::Element;
  constexpr int kPack = 16 / sizeof(T);
  const T *out = query.row_of<T>(launch.attention.out),
          *cotangent = query.row_of<T>(launch.cotangent);
  float sum = 0;
#pragma unroll
  for (int first = 0; first < Tiles::kValueWidth; first += 4 * kPack) {
    const int at = first + threadIdx.x % 4 * kPack;
    const bool is_inside = at < launch.attention.value_width;
    const auto a = load_pack<kPack>(out + (is_inside ? at : 0));
    const auto b = load_pack<kPack>(cotangent + (is_inside ? at : 0));
    float part = 0;
#pragma unroll
    for (int i = 0; i < kPack; ++i) part += widen(a[i]) * widen(b[i]);
    sum += is_inside ? part : 0;
  }
  return warp_sum<4>(sum);
}

template <class Tiles>
__forceinline__ void store_statistics(const AttentionBackwardArgs& launch, Query query,
                                      SoftmaxRow softmax, float mean) {
  const AttentionArgs& args = launch.attention;
  const bool sees_keys = softmax.total != 0;
  const float log_total = sees_keys ? log2f(softmax.total_with_sink<Tiles>(args, query.head)) : 0;
  launch.statistics[query.number(args)] = {softmax.largest, log_total, mean};
  launch.sink_shares[query.number(args)] =
      sees_keys && args.sinks != nullptr
          ? -mean / (1 + softmax.total / softmax.sink_weight<Tiles>(args, query.head))
          : 0;
}

/// Writes row `r` of this block's slice of the columns.
template <class T, class Sums>
__forceinline__ void store_slice(T* row, int width, const Sums& sums, int r, float factor) {
  const int first = blockIdx.y * kMaxSumWidth;
  store_row(row + first, width - first, sums, r, factor);
}

/// A query's cotangent is a weighted sum of keys, so it takes a running softmax as the output does.
template <class Tiles>
__global__ __launch_bounds__(Tiles::kThreads, 1) void attention_backward_queries(
    const __grid_constant__ AttentionBackwardArgs launch) {
  using T = typename Tiles::Element;
  using Unit = typename Tiles::Unit;
  constexpr int kThreads = Tiles::kThreads, kStep = Tiles::kStep;
  const AttentionArgs& args = launch.attention;
  const BlockWork work(launch.order);
  await_inputs();
  if (work.pair >= args.pairs) return;
  const HeadPair pair(args, work.pair);
  const int first_row =
      (static_cast<int>(launch.order.tiles.divisor) - 1 - work.tile) * Tiles::kRows;
  const int warp_row = warp_in_block() * kWarpRows;
  const auto row_of = [&](int r) { return first_row + warp_row + lane_row(r); };
  const Sight sight = Sight::of_rows<Tiles>(args, pair, first_row);
  const auto masker = masker_of_rows<typename Tiles::Mask>(args, pair, first_row + warp_row);

  const typename Tiles::KeptKeys queries{shared_memory()};
  const typename Tiles::KeptValues cotangents{queries[1].data};
  const typename Tiles::StepKeys keys{cotangents[1].data};
  const typename Tiles::StepValues values{keys[Tiles::kStages].data};
  const T *key_head = pair.head_of<T>(args.k), *value_head = pair.head_of<T>(args.v);
  int copied = sight.begin;
  if (sight.begin < sight.end) {
    fill_with_rows<kThreads, T>(queries, args, args.q, pair, first_row, args.key_width);
    fill_with_rows<kThreads, T>(cotangents, args, launch.cotangent, pair, first_row,
                                args.value_width);
  }
  auto steps = start_steps<Tiles>([&](int stage) {
    if (copied >= sight.end) return;
    keys[stage].template fill<kThreads>(key_head, args.k.strides.position, copied, sight.end,
                                        args.key_width);
    values[stage].template fill<kThreads>(value_head, args.v.strides.position, copied, sight.end,
                                          args.value_width);
    copied += kStep;
  });
  const float means[] = {mean_cotangent<Tiles>(launch, Query(args, pair, row_of(0))),
                         mean_cotangent<Tiles>(launch, Query(args, pair, row_of(1)))};

  RunningSoftmax softmax(Tiles::pending_scale(args));
  Fragment<summed_width(Tiles::kKeyWidth)> sums = {};
  Fragment<kStep> scores = {}, slopes = {};
  for (int key = sight.begin; key < sight.end; key += kStep) {
    steps.take([&] {
      Unit::dots(scores, queries, warp_row, keys[steps.stage()]);
      Unit::dots(slopes, cotangents, warp_row, values[steps.stage()]);
    });
    Unit::template finish<1>(scores);
    masker.apply(scores, args.keys, sight, key, args.scale);
    scale_rows(sums, softmax.weigh(scores));
    Unit::template finish<0>(slopes);
    for_each_value(scores, [&](float& weight, int r, int column) {
      weight *= value_at(slopes, r, column) - means[r];
    });
    typename Tiles::Weights weights(scores);
    Unit::add_weighted(sums, weights, keys[steps.stage()].slice(blockIdx.y));
    Unit::template finish<0>(sums);
  }
  steps.finish();

#pragma unroll
  for (int r = 0; r < 2; ++r) {
    const SoftmaxRow state = softmax.row(r);
    const bool exists = row_of(r) < args.rows;
    const Query query(args, pair, row_of(r));
    store_slice(query.row_of<T>(launch.of_q), exists ? args.key_width : 0, sums, r,
                state.normalizer<Tiles>(args, query.head) * args.scale);
    if (exists && lane_column() == 0 && blockIdx.y == 0)
      store_statistics<Tiles>(launch, query, state, means[r]);
  }
}

/// The scores are transposed here: a warp's rows are keys. Wide heads have registers for only one
/// of the two cotangents at a time.
template <class Tiles, bool kOfKeys, bool kOfValues>
__global__ __launch_bounds__(Tiles::kThreads, 1) void attention_backward_keys(
    const __grid_constant__ AttentionBackwardArgs launch) {
  using T = typename Tiles::Element;
  using Mask = typename Tiles::Mask;
  using Unit = typename Tiles::Unit;
  constexpr int kThreads = Tiles::kThreads, kStep = Tiles::kStep;
  const AttentionArgs& args = launch.attention;
  const BlockWork work(launch.order);
  await_inputs();
  if (work.pair >= args.pairs) return;
  const HeadPair pair(args, work.pair);
  const int first_key = work.tile * Tiles::kRows, key_count = args.keys.count;
  const int warp_row = warp_in_block() * kWarpRows;
  const auto key_of = [&](int r) { return first_key + warp_row + lane_row(r); };
  const Band band{1 - args.keys.high, 1 - args.keys.low, args.queries};
  const Sight sight =
      Sight::of_band<Mask>(band, first_key, min(first_key + Tiles::kRows, key_count) - 1);

  const typename Tiles::KeptKeys keys{shared_memory()};
  const typename Tiles::KeptValues values{keys[1].data};
  const typename Tiles::StepKeys queries{values[1].data};
  const typename Tiles::StepValues cotangents{queries[Tiles::kStages].data};
  auto* statistics = reinterpret_cast<QueryStatistics*>(cotangents[Tiles::kStages].data);
  // The steps go through the visible positions of one query head after another.
  Query query(args, pair, 0);
  query.position = sight.begin;
  const int end_head = query.head + (sight.begin < sight.end ? args.group.divisor : 0);
  const auto advance = [&](Query& at) {
    at.position += kStep;
    if (at.position < sight.end) return;
    at.position = sight.begin;
    ++at.head;
  };
  if (sight.begin < sight.end) {
    keys.template fill<kThreads>(pair.head_of<T>(args.k), args.k.strides.position, first_key,
                                 key_count, args.key_width);
    values.template fill<kThreads>(pair.head_of<T>(args.v), args.v.strides.position, first_key,
                                   key_count, args.value_width);
  }
  Query copied = query;
  auto steps = start_steps<Tiles>([&](int stage) {
    if (copied.head == end_head) return;
    const int count = sight.end - copied.position, thread = threadIdx.x;
    queries[stage].template fill<kThreads>(copied.row_of<T>(args.q), args.q.strides.position, 0,
                                           count, args.key_width);
    cotangents[stage].template fill<kThreads>(copied.row_of<T>(launch.cotangent),
                                              launch.cotangent.strides.position, 0, count,
                                              args.value_width);
    static_assert(kStep <= kThreads);
    if (thread < kStep) {
      copy_async(statistics + stage * kStep + thread,
                 launch.statistics + copied.number(args) + thread, thread < count);
    }
    advance(copied);
  });

  const float slope = Tiles::pending_scale(args) * kLog2E;
  Fragment<summed_width(Tiles::kKeyWidth)> key_sums = {};
  Fragment<summed_width(Tiles::kValueWidth)> value_sums = {};
  Fragment<kStep> scores = {}, slopes = {};
  for (; query.head < end_head; advance(query)) {
    const Mask* mask = args.mask.row<Mask>(pair.batch, query.head, 0);
    const int own[] = {min(key_of(0), key_count - 1), min(key_of(1), key_count - 1)};
    const Masker<Mask> masker{{own[0], own[1]}, {mask + own[0], mask + own[1]}};
    steps.take([&] {
      Unit::dots(scores, keys, warp_row, queries[steps.stage()]);
      if constexpr (kOfKeys) Unit::dots(slopes, values, warp_row, cotangents[steps.stage()]);
    });
    const int stage = steps.stage();
    Unit::template finish<kOfKeys>(scores);
    masker.apply(scores, band, sight, query.position, args.scale, args.mask.strides.position);
    const QueryStatistics* columns = statistics + stage * kStep + lane_column();
    for_each_value(scores, [&](float& score, int, int column) {
      score = quick_exp2((score - columns[column].largest) * slope - columns[column].log_total);
    });
    typename Tiles::Weights probabilities(scores);
    if constexpr (kOfValues)
      Unit::add_weighted(value_sums, probabilities, cotangents[stage].slice(blockIdx.y));
    if constexpr (kOfKeys) {
      Unit::template finish<kOfValues>(slopes);
      for_each_value(scores, [&](float& weight, int r, int column) {
        weight *= value_at(slopes, r, column) - columns[column].mean;
      });
      typename Tiles::Weights weights(scores);
      Unit::add_weighted(key_sums, weights, queries[stage].slice(blockIdx.y));
      Unit::template finish<0>(key_sums);
    }
    if constexpr (kOfValues) Unit::template finish<0>(value_sums);
  }
  steps.finish();

#pragma unroll
  for (int r = 0; r < 2; ++r) {
    const auto store = [&](const HeadTensor& of, int width, const auto& sums, float factor) {
      store_slice(of.row<T>(pair.batch, pair.key_head, key_of(r)),
                  key_of(r) < key_count ? width : 0, sums, r, factor);
    };
    if constexpr (kOfKeys) store(launch.of_k, args.key_width, key_sums, args.scale);
    if constexpr (kOfValues) store(launch.of_v, args.value_width, value_sums, 1);
  }
}

}  // namespace brazen::cuda
