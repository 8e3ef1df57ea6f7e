#pragma once

// Flash decoding, for few queries, at the speed of memory: split-K over the keys of a tile of rows.
// They are split among blocks, and each block's among its warps, a step at a time:
//
//   keys   |w0|w1|w2|w3|w0|w1|w2|w3|w0|w1|w2|w3|w0|w1|w2|w3|
//          |<----- block z = 0 --->|<----- block z = 1 --->|

#include "cuda/kernels/attention/cache_stream.cuh"
#include "cuda/kernels/scheduler/tiles.cuh"

namespace brazen::cuda {

/// One row's result over some of its keys, not yet normalized.
template <int kWidth>
struct PartialRow {
  Pack<float, 4> sums[kWidth / 4];
  OnlineSoftmax softmax;
};

/// Merges four columns of `count` rows that lie `stride` bytes apart, with kAtOnce loads in flight.
template <int kAtOnce, class Row>
__forceinline__ PartialRow<4> merge_partials(const Row* rows, int stride, int count, int column,
                                             FastExp exp) {
  PartialRow<4> all{{}, OnlineSoftmax::empty()};
#pragma unroll 1
  for (auto* first = reinterpret_cast<const char*>(rows); count > 0;
       count -= kAtOnce, first += kAtOnce * stride) {
    const auto parts = make_pack<kAtOnce>([&](int i) {
      const Row& from = *reinterpret_cast<const Row*>(first + min(i, count - 1) * stride);
      return PartialRow<4>{{load_pack<4>(from.sums[column / 4].items)}, from.softmax};
    });
    const float max = thread_reduce<kAtOnce>([&](int i) { return parts[i].softmax.max; }, Fmax{});
    const float kept = all.softmax.raise(fmaxf(all.softmax.max, max), exp);
#pragma unroll
    for (float& sum : all.sums[0].items) sum *= kept;
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const float factor = i < count ? exp(parts[i].softmax.max - all.softmax.max) : 0;
      all.softmax.sum += parts[i].softmax.sum * factor;
#pragma unroll
      for (int j = 0; j < 4; ++j) all.sums[0][j] += parts[i].sums[0][j] * factor;
    }
  }
  return all;
}

/// As that, in fewer instructions if there are at most half as many.
template <int kAtOnce>
__forceinline__ PartialRow<4> merge(const auto* rows, int stride, int count, int column,
                                    FastExp exp) {
  return 2 * count <= kAtOnce ? merge_partials<kAtOnce / 2>(rows, stride, count, column, exp)
                              : merge_partials<kAtOnce>(rows, stride, count, column, exp);
}

/// The steps that fall to this warp, of keys [begin, end).
template <int kStep>
__forceinline__ KeySteps steps_of_warp(int begin, int end) {
  return {begin + warp_in_block() * kStep, static_cast<int>(blockDim.x / kWarp) * kStep, end};
}

/// Starts a warp's first steps on their way, while the kernels before this one leave memory idle.
template <int kStep>
__forceinline__ void prefetch_steps(const auto& cache, KeySteps steps) {
  const int lane = threadIdx.x % kWarp;
  const int early = steps.first + lane / kStep * steps.stride + lane % kStep;
  if (early < steps.end) cache.prefetch(early);
}

/// A block's whole work on a tile of rows and a split of its keys. The traits are one warp's. The
/// split's partials are its tile's own.
template <class Traits, class Stream>
__forceinline__ void decode_tile(QueryBlock<Traits>& block, Stream& cache, KeySteps steps,
                                 KeySplit split) {
  using T = typename Traits::Element;
  using Mma = typename Traits::Mma;
  using Tiles = SharedTiles<Traits>;
  constexpr int kKeyWidth = Traits::kKeyWidth, kWidth = Traits::kValueWidth, kStep = Traits::kStep;
  using Partial = PartialRow<kWidth>;
  constexpr int kWarpBytes = Stream::kBytes;
  static_assert(sizeof(Partial) == 4 * (kWidth + kPartialExtra));
  static_assert(kWarpRows * sizeof(Partial) <= kWarpBytes);
  const auto& args = block.args;
  const int warp = warp_in_block(), warps = blockDim.x / kWarp;
  const Tiles tiles;
  const int rows = min(kWarpRows, args.rows - block.first);

  // Rows past the last are left as they are: nothing that comes of them is kept.
  constexpr int kPack = kPackLength<T>, kChunks = kKeyWidth / kPack;
#pragma unroll 1
  for (int at = threadIdx.x; at < rows * kChunks; at += blockDim.x) {
    const int row = at / kChunks, chunk = at % kChunks;
    const T* query = block.query_at(block.first + row).template row_of<T>(args.q);
    cp_async(tiles.a0.data + tiles.a0.offset(row, chunk), query + chunk * kPack,
             chunk * kPack < args.key_width);
  }
  cache.start();
  __syncthreads();

  // Main loop: each warp on its own.
  Fragment<kWidth> sums = {};
#pragma unroll 1
  for (int key = steps.first; key < steps.end; key += steps.stride) {
    Fragment<kStep> scores;
    Mma::qk(scores, tiles.a0, 0, cache.keys());
    scale_rows(sums, block.softmax_step(scores, key));
    Mma::pv(sums, Mma::operand(scores), cache.values());
    cache.advance();
  }

  // Merge the warps, each of which leaves its rows where its stages were.
  const auto of_warp = [](int w) {
    return reinterpret_cast<Partial*>(Tiles{w * kWarpBytes}.b0.data);
  };
#pragma unroll
  for (int r = 0; r < 2; ++r) {
    const OnlineSoftmax softmax = block.softmax_of(r);
    if (lane_row(r) >= rows) continue;
    Partial& own = of_warp(warp)[lane_row(r)];
    store_row(reinterpret_cast<float*>(own.sums), 0, kWidth, sums, r, 1);
    if (lane_column() == 0) own.softmax = softmax;
  }
  __syncthreads();
  const int width = args.value_width - blockIdx.y * kWidth;
  const auto for_each_pack = [&](auto visitor) {
#pragma unroll 1
    for (int at = threadIdx.x * 4; at < rows * kWidth; at += blockDim.x * 4) {
      if (at % kWidth < width) visitor(at / kWidth, at % kWidth);
    }
  };
  const auto store_output = [&](PartialRow<4> result, int row, int column) {
    const Query query = block.query_at(block.first + row);
    const float factor = block.normalizer(result.softmax, query.head);
    const auto out = make_pack<4>([&](int i) { return result.sums[0][i] * factor; });
    store_pack(query.row_of<T>(args.out) + blockIdx.y * kWidth + column, narrow_pack<T>(out));
  };
  const int split_rows = min(kWarpRows, args.rows);
  Partial* of_splits = reinterpret_cast<Partial*>(split.partials);
  for_each_pack([&](int row, int column) {
    const PartialRow<4> result =
        merge<kMaxDecodeWarps>(of_warp(0) + row, kWarpBytes, warps, column, block.exp);
    if (split.count == 1) return store_output(result, row, column);
    Partial& own = of_splits[split.index * split_rows + row];
    store_pack(own.sums[column / 4].items, result.sums[0]);
    if (column == 0) own.softmax = result.softmax;
  });

  // The last block to finish merges the splits.
  if (split.count == 1 || !is_last_split(split.tile, split.count)) return;
  for_each_pack([&](int row, int column) {
    const int bytes = split_rows * sizeof(Partial);
    store_output(merge<16>(of_splits + row, bytes, split.count, column, block.exp), row, column);
  });
}

/// cache_stream.cuh says what a Cache is.
template <class T, class Mask, int kKind, int kKeyWidth, int kWidth, int kStep,
          int kScoreOptions = 0, class Cache = PlainCache<false>>
__global__ __launch_bounds__(kMaxDecodeWarps* kWarp) void flash_decoding(
    const __grid_constant__ AttentionArgs args) {
  using Traits = AttentionTraits<T, Mask, kKind, kKeyWidth, kWidth, 1, kStep, 2, kScoreOptions>;
  const bool has_spans = !kIs<Mask, NoMask> && args.spans.data != nullptr;
  if (has_spans) await_inputs();
  QueryBlock<Traits> block(args);
  // The host cannot know how many keys a mask leaves to split.
  const int split_keys =
      has_spans ? block.keys_of_split(blockDim.x / kWarp * kStep, gridDim.z) : args.split_keys;
  const int begin = block.span.begin + blockIdx.z * split_keys;
  const KeySteps steps = steps_of_warp<kStep>(begin, min(block.span.end, begin + split_keys));
  typename Cache::template Stream<Traits> cache(block, steps, warp_in_block());
  prefetch_steps<kStep>(cache, steps);
  if (!has_spans) await_inputs();

  const int tile = blockIdx.x * gridDim.y + blockIdx.y;
  const int of_split = min(kWarpRows, args.rows) * (kWidth + kPartialExtra);
  decode_tile(block, cache, steps,
              {int(blockIdx.z), int(gridDim.z), tile, args.partials + tile * gridDim.z * of_split});
}

}  // namespace brazen::cuda
