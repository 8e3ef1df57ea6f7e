#pragma once

// Flash attention's cotangents in two passes, one that keeps queries and one that keeps keys. Each
// finds the scores again, so none is stored, and each sum has one owner, so none needs atomics.

#include "cuda/kernels/attention/mainloop.cuh"

namespace brazen::cuda {

/// This block's slice of the cotangents of its tiles a0 and a1. Wide heads have registers for only
/// one of the two at a time.
template <class Traits, bool kOfA0, bool kOfA1>
struct Cotangents {
  /// `softmax(scores, stage)` turns scores into probabilities. `delta(r, column, stage)` is that of
  /// the query which a score belongs to.
  __forceinline__ void step(auto& loop, int warp_row, auto softmax, auto delta) {
    using Mma = typename Traits::Mma;
    const SharedTiles<Traits, true> tiles;
    const int stage = loop.step([&](int stage) {
      Mma::qk(scores, tiles.a0, warp_row, tiles.b0[stage]);
      if constexpr (kOfA0) Mma::qk(dp, tiles.a1, warp_row, tiles.b1[stage]);
    });
    Mma::template wait<kOfA0>(scores);
    softmax(scores, stage);
    auto p = Mma::operand(scores);
    if constexpr (kOfA1) Mma::pv(of_a1, p, tiles.b1[stage].slice());
    if constexpr (kOfA0) {
      Mma::template wait<kOfA1>(dp);
      for_each_value(scores, [&](float& value, int r, int column) {
        value *= dp[column / 8][2 * r + column % 2] - delta(r, column, stage);
      });
      auto ds = Mma::operand(scores);
      Mma::pv(of_a0, ds, tiles.b0[stage].slice());
      Mma::template wait<0>(of_a0);
    }
    if constexpr (kOfA1) Mma::template wait<0>(of_a1);
  }

  Fragment<slice_width(Traits::kKeyWidth)> of_a0 = {};
  Fragment<slice_width(Traits::kValueWidth)> of_a1 = {};
  Fragment<Traits::kStep> scores = {}, dp = {};
};

/// By the four lanes of the query's row.
template <class T, int kWidth>
__forceinline__ float delta_of(const AttentionBackwardArgs& args, Query query) {
  constexpr int kPack = kPackLength<T>, kPacks = kWidth / (4 * kPack);
  const T *out = query.row_of<T>(args.out), *d_out = query.row_of<T>(args.d_out);
  float sum = 0;
#pragma unroll
  for (int p = 0; p < kPacks; ++p) {
    const PackLayout layout((4 * p + lane_column() / 2) * kPack, 0, args.value_width);
    const auto a = Packs<T, kPack, 1>{}.load(out, 1, layout).widened();
    const auto b = Packs<T, kPack, 1>{}.load(d_out, 1, layout).widened();
    sum += thread_reduce<kPack>([&](int i) { return a[i] * b[i]; }, Plus{});
  }
  return warp_sum<4>(sum);
}

/// A query's cotangent is a weighted sum of keys, so it takes an online softmax as the output does.
template <class Traits>
__global__ __launch_bounds__(Traits::kThreads, 1) void flash_backward_dq(
    const __grid_constant__ AttentionBackwardArgs args) {
  using T = typename Traits::Element;
  await_inputs();
  QueryBlock<Traits> block(args);
  const int begin = block.span.begin, end = block.span.end;
  const SharedTiles<Traits, true> tiles;
  if (begin < end) {
    block.load_rows(tiles.a0, args.q, args.key_width);
    block.load_rows(tiles.a1, args.d_out, args.value_width);
  }
  int copied = begin;
  Mainloop loop(Traits{}, [&](int stage) {
    if (copied >= end) return;
    block.keys().load(tiles.b0[stage], copied, end);
    block.values().load(tiles.b1[stage], copied, end);
    copied += Traits::kStep;
  });
  const float deltas[] = {delta_of<T, Traits::kValueWidth>(args, block.query(0)),
                          delta_of<T, Traits::kValueWidth>(args, block.query(1))};

  Cotangents<Traits, true, false> sums;
  for (int key = begin; key < end; key += Traits::kStep) {
    sums.step(
        loop, block.warp_row,
        [&](auto& scores, int) { scale_rows(sums.of_a0, block.softmax_step(scores, key)); },
        [&](int r, int, int) { return deltas[r]; });
  }
  loop.finish();

  // Epilogue: dQ, the statistics for the other pass, and each query's part of its sink's cotangent.
#pragma unroll
  for (int r = 0; r < 2; ++r) {
    const OnlineSoftmax row = block.softmax_of(r);
    const Query query = block.query(r);
    store_row(query.row_of<T>(args.d_q), blockIdx.y * kMaxSliceWidth,
              block.has_query(r) ? args.key_width : 0, sums.of_a0, r,
              block.normalizer(row, query.head) * args.scale);
    if (!block.has_query(r) || lane_column() != 0 || blockIdx.y != 0) continue;
    const float sink = block.sink_term(row, query.head);
    args.statistics[query.number(args)] = {row.max, row.sum != 0 ? log2f(row.sum + sink) : 0,
                                           deltas[r]};
    args.d_sinks[query.number(args)] =
        row.sum != 0 && args.sinks != nullptr ? -deltas[r] / (1 + row.sum / sink) : 0;
  }
}

/// The scores are transposed here: a warp's rows are keys. The steps go through the visible
/// positions of one query head after another.
template <class Traits, bool kOfKeys, bool kOfValues>
__global__ __launch_bounds__(Traits::kThreads, 1) void flash_backward_dkdv(
    const __grid_constant__ AttentionBackwardArgs args) {
  using T = typename Traits::Element;
  using Mask = typename Traits::Mask;
  constexpr int kStep = Traits::kStep;
  static_assert(kStep <= Traits::kThreads);
  await_inputs();
  const Block<Traits> block(args, false);
  const int first = block.first, last = min(first + Traits::kRows, args.keys.count) - 1;
  const Band band{1 - args.keys.high, 1 - args.keys.low, args.queries};
  const bool has_spans =
      args.spans.data != nullptr && (args.group_size == 1 || args.spans.head_stride == 0);
  const Span span = visible_span<Mask>(band, first, last, has_spans, [&](Span of_band) {
    SpanFinder finder(args.queries);
#pragma unroll 4
    for (int at = of_band.begin + threadIdx.x % kWarp; at < of_band.end; at += kWarp) {
      const Span row = *args.spans.row<Span>(block.batch, block.kv_head, at);
      finder.note(at, row.begin <= last && row.end > first,
                  row.unmasked_begin <= first && row.unmasked_end > last);
    }
    return finder.finish();
  });

  const SharedTiles<Traits, true> tiles;
  auto* statistics = reinterpret_cast<QueryStatistics(*)[kStep]>(tiles.b1[Traits::kStages].data);
  Query query{block.batch, block.kv_head * args.group_size, span.begin}, copied = query;
  const int end_head = query.head + (span.begin < span.end ? args.group_size : 0);
  const auto advance = [&](Query& at) {
    at.position += kStep;
    if (at.position >= span.end) at = {at.batch, at.head + 1, span.begin};
  };
  if (span.begin < span.end) {
    block.keys().load(tiles.a0, first, args.keys.count);
    block.values().load(tiles.a1, first, args.keys.count);
  }
  Mainloop loop(Traits{}, [&](int stage) {
    if (copied.head == end_head) return;
    const auto rows = [&](const HeadTensor& tensor, int width) {
      return typename Block<Traits>::Rows{
          rows_of_head<T>(args, tensor, copied.batch, copied.head, 0), width};
    };
    const int begin = copied.position;
    rows(args.q, args.key_width).load(tiles.b0[stage], begin, span.end);
    rows(args.d_out, args.value_width).load(tiles.b1[stage], begin, span.end);
    if (const int i = threadIdx.x; i < kStep)
      cp_async(statistics[stage] + i, args.statistics + copied.number(args) + i,
               begin + i < span.end);
    advance(copied);
  });

  Cotangents<Traits, kOfKeys, kOfValues> sums;
  const auto of_query = [&](int column, int stage) -> const QueryStatistics& {
    return (statistics[stage] + lane_column())[column];
  };
  const auto softmax = [&](auto& scores, int stage) {
    const Mask* mask = args.mask.row<Mask>(block.batch, query.head, 0);
    const int own[] = {min(block.row(0), last), min(block.row(1), last)};
    const ScoreMod<Mask> score_mod{band,
                                   span,
                                   args.scale,
                                   {own[0], own[1]},
                                   {mask + own[0], mask + own[1]},
                                   args.mask.position_stride};
    score_mod(scores, query.position);
    for_each_value(scores, [&](float& score, int, int column) {
      const QueryStatistics& row = of_query(column, stage);
      score = quick_exp2((score - row.max) * block.exp.slope - row.log2_sum);
    });
  };
  for (; query.head < end_head; advance(query)) {
    sums.step(loop, block.warp_row, softmax,
              [&](int, int column, int stage) { return of_query(column, stage).delta; });
  }
  loop.finish();

#pragma unroll
  for (int r = 0; r < 2; ++r) {
    const auto store = [&](const HeadTensor& to, int width, const auto& fragment, float factor) {
      store_row(to.row<T>(block.batch, block.kv_head, block.row(r)), blockIdx.y * kMaxSliceWidth,
                block.row(r) <= last ? width : 0, fragment, r, factor);
    };
    if constexpr (kOfKeys) store(args.d_k, args.key_width, sums.of_a0, args.scale);
    if constexpr (kOfValues) store(args.d_v, args.value_width, sums.of_a1, 1);
  }
}

}  // namespace brazen::cuda
