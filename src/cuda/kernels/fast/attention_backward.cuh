#pragma once

// Attention's cotangents in two passes, one that keeps queries and one that keeps keys. Each finds
// the scores again, so none is stored, and each sum has one owner, so none needs atomics.

#include "cuda/kernels/fast/mask_spans.cuh"
#include "cuda/kernels/fast/tile_block.cuh"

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
  constexpr int kStep = Tiles::kStep;
  const AttentionArgs& args = launch.attention;
  await_inputs();
  QueryBlock<Tiles> block(args, launch.order);
  const int begin = block.sight.begin, end = block.sight.end;

  const typename Tiles::KeptKeys queries{shared_memory()};
  const typename Tiles::KeptValues cotangents{queries[1].data};
  const typename Tiles::StepKeys keys{cotangents[1].data};
  const typename Tiles::StepValues values{keys[Tiles::kStages].data};
  if (begin < end) {
    block.fill_rows(queries, args.q, args.key_width);
    block.fill_rows(cotangents, launch.cotangent, args.value_width);
  }
  int copied = begin;
  auto steps = start_steps<Tiles>([&](int stage) {
    if (copied >= end) return;
    block.fill_keys(keys[stage], copied, end);
    block.fill_values(values[stage], copied, end);
    copied += kStep;
  });
  const float means[] = {mean_cotangent<Tiles>(launch, block.query(0)),
                         mean_cotangent<Tiles>(launch, block.query(1))};

  Fragment<summed_width(Tiles::kKeyWidth)> sums = {};
  Fragment<kStep> scores = {}, slopes = {};
  for (int key = begin; key < end; key += kStep) {
    steps.take([&] {
      Unit::dots(scores, queries, block.warp_row, keys[steps.stage()]);
      Unit::dots(slopes, cotangents, block.warp_row, values[steps.stage()]);
    });
    Unit::template finish<1>(scores);
    scale_rows(sums, block.weigh(scores, key));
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
    const SoftmaxRow state = block.softmax.row(r);
    const bool exists = block.has_query(r);
    const Query query = block.query(r);
    store_slice(query.row_of<T>(launch.of_q), exists ? args.key_width : 0, sums, r,
                state.normalizer<Tiles>(args, query.head) * args.scale);
    if (exists && lane_column() == 0 && blockIdx.y == 0)
      store_statistics<Tiles>(launch, query, state, means[r]);
  }
}

/// The positions whose queries see keys `first` to `last`. The whole warp must call this.
template <class Mask>
__forceinline__ Sight sight_of_keys(const AttentionArgs& args, HeadPair pair, Band band, int first,
                                    int last) {
  const bool heads_agree = args.group_size == 1 || args.spans.strides.head == 0;
  if (kIs<Mask, NoMask> || args.spans.data == nullptr || !heads_agree) {
    return Sight::of_band<Mask>(band, first, last);
  }
  const Sight sight = Sight::of_band<NoMask>(band, first, last);
  SpanFinder finder(args.queries);
#pragma unroll 4
  for (int at = sight.begin + threadIdx.x % kWarp; at < sight.end; at += kWarp) {
    const MaskSpan row = *args.spans.row<MaskSpan>(pair.batch, pair.key_head, at);
    finder.note(at, row.begin <= last && row.end > first,
                row.plain_begin <= first && row.plain_end > last);
  }
  return bit_cast<Sight>(finder.finish()).within(sight);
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
  await_inputs();
  const TileBlock<Tiles> block(args, launch.order, false);
  const HeadPair pair = block.pair;
  const int first_key = block.first, key_count = args.keys.count;
  const Band band{1 - args.keys.high, 1 - args.keys.low, args.queries};
  const Sight sight = sight_of_keys<Mask>(args, pair, band, first_key,
                                          min(first_key + Tiles::kRows, key_count) - 1);

  const typename Tiles::KeptKeys keys{shared_memory()};
  const typename Tiles::KeptValues values{keys[1].data};
  const typename Tiles::StepKeys queries{values[1].data};
  const typename Tiles::StepValues cotangents{queries[Tiles::kStages].data};
  auto* statistics = reinterpret_cast<QueryStatistics*>(cotangents[Tiles::kStages].data);
  // The steps go through the visible positions of one query head after another.
  Query query(args, pair, 0);
  query.position = sight.begin;
  const int end_head = query.head + (sight.begin < sight.end ? args.group_size : 0);
  const auto advance = [&](Query& at) {
    at.position += kStep;
    if (at.position < sight.end) return;
    at.position = sight.begin;
    ++at.head;
  };
  if (sight.begin < sight.end) {
    block.fill_keys(keys, first_key, key_count);
    block.fill_values(values, first_key, key_count);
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
      cp_async(statistics + stage * kStep + thread,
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
    const int own[] = {min(block.row(0), key_count - 1), min(block.row(1), key_count - 1)};
    const Masker<Mask> masker{{own[0], own[1]}, {mask + own[0], mask + own[1]}};
    steps.take([&] {
      Unit::dots(scores, keys, block.warp_row, queries[steps.stage()]);
      if constexpr (kOfKeys) Unit::dots(slopes, values, block.warp_row, cotangents[steps.stage()]);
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
      store_slice(of.row<T>(pair.batch, pair.key_head, block.row(r)),
                  block.row(r) < key_count ? width : 0, sums, r, factor);
    };
    if constexpr (kOfKeys) store(launch.of_k, args.key_width, key_sums, args.scale);
    if constexpr (kOfValues) store(launch.of_v, args.value_width, value_sums, 1);
  }
}

}  // namespace brazen::cuda
