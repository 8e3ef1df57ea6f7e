#pragma once

// Flash attention, for many queries: no score is ever in memory.

#include "cuda/kernels/attention/cache_stream.cuh"
#include "cuda/kernels/scheduler/tiles.cuh"

namespace brazen::cuda {

/// Whether this block is the last of its tile, whose sums and softmax then become those of all the
/// splits. Each thread merges its own registers.
template <int kThreads, int kCount>
__forceinline__ bool merge_key_splits(auto& block, float (&sums)[kCount][4], KeySplit own) {
  using Four = Pack<float, 4>;
  constexpr int kOfBlock = (kCount + 1) * kThreads * 4;
  const auto part = [&](int split, int n) {
    return own.partials + (own.tile * own.count + split) * kOfBlock +
           (n * kThreads + threadIdx.x) * 4;
  };
#pragma unroll
  for (int n = 0; n < kCount; ++n) store_pack(part(own.index, n), bit_cast<Four>(sums[n]));
  store_pack(part(own.index, kCount), bit_cast<Four>(block.softmax));
  if (!is_last_split(own.tile, own.count)) return false;

  memset(sums, 0, sizeof(sums));
  block.softmax[0] = block.softmax[1] = OnlineSoftmax::empty();
#pragma unroll 1
  for (int split = 0; split < own.count; ++split) {
    const auto theirs = bit_cast<Pack<OnlineSoftmax, 2>>(load_pack<4>(part(split, kCount)));
    Pack<float, 2> kept, factors;
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      OnlineSoftmax& all = block.softmax[r];
      kept[r] = all.raise(fmaxf(all.max, theirs[r].max), block.exp);
      factors[r] = block.exp(theirs[r].max - all.max);
      all.sum += theirs[r].sum * factors[r];
    }
#pragma unroll
    for (int n = 0; n < kCount; ++n) {
      const Four terms = load_pack<4>(part(split, n));
#pragma unroll
      for (int i = 0; i < 4; ++i) sums[n][i] = sums[n][i] * kept[i / 2] + terms[i] * factors[i / 2];
    }
  }
  return true;
}

/// A block keeps a tile of rows, and a slice of their output, through all the keys that they see.
/// The values run a step behind the keys, so that one step's P V can go on during the next softmax.
/// With kSplitsKeys, it takes only its share of those keys.
template <class Cache, bool kSplitsKeys, class Traits>
__forceinline__ void attend_tile(QueryBlock<Traits>& block, KeySplit split) {
  using Mma = typename Traits::Mma;
  constexpr int kStep = Traits::kStep;
  const auto& args = block.args;
  const SharedTiles<Traits> tiles;
  int begin = block.span.begin, end = block.span.end;
  if constexpr (kSplitsKeys) {
    const int share = block.keys_of_split(kStep, split.count);
    begin += split.index * share;
    end = min(end, begin + share);
  }
  const int column = blockIdx.y * Traits::kValueWidth;
  auto keys = Cache::keys(block);
  auto values = Cache::values(block, column);

  Fragment<Traits::kValueWidth> sums = {};
  if (begin < end) {
    block.load_rows(tiles.a0, args.q, args.key_width);
    keys.expect(begin, end);
    values.expect(begin, end);
    int key = begin;
    Mainloop loop(Traits{}, [&](int stage) {
      if (key < end) keys.load(tiles.b0[stage], key, end);
      if (key > begin && key - kStep < end) values.load(tiles.b1[stage], key - kStep, end);
      key += kStep;
    });

    // Prologue: the first scores.
    Fragment<kStep> scores = {};
    loop.step([&](int) { Mma::qk(scores, tiles.a0, block.warp_row, tiles.b0); });
    Mma::template wait<0>(scores);
    Pack<float, 2> factors = block.softmax_step(scores, begin);

    // A step begins with the wait for the sums, which the assembler would otherwise move up past
    // the softmax.
    const auto rescale = [&] {
      Mma::template wait<0>(sums);
      scale_rows(sums, factors);
      return Mma::operand(scores);
    };
#pragma unroll 1
    for (int first = begin + kStep; first < end; first += kStep) {
      auto p = rescale();
      loop.step([&](int stage) {
        Mma::qk(scores, tiles.a0, block.warp_row, tiles.b0[stage]);
        Mma::pv(sums, p, tiles.b1[stage]);
      });
      Mma::template wait<1>(scores);
      factors = block.softmax_step(scores, first);
    }
    auto p = rescale();
    loop.step([&](int stage) { Mma::pv(sums, p, tiles.b1[stage]); });
    Mma::template wait<0>(sums);
    loop.finish();
  }

  // Epilogue.
  if constexpr (kSplitsKeys) {
    if (split.count > 1 && !merge_key_splits<Traits::kThreads>(block, sums, split)) return;
  }
#pragma unroll
  for (int r = 0; r < 2; ++r) {
    const Query query = block.query(r);
    store_row(query.row_of<typename Traits::Element>(args.out), column,
              block.has_query(r) ? args.value_width : 0, sums, r,
              block.normalizer(block.softmax_of(r), query.head));
  }
}

template <class Traits, bool kSplitsKeys = false>
__global__ __launch_bounds__(Traits::kThreads,
                             1) void flash_attention(const __grid_constant__ AttentionArgs args) {
  await_inputs();
  QueryBlock<Traits> block(args);
  const int tile = blockIdx.x * gridDim.y + blockIdx.y;
  attend_tile<PlainCache<false>, kSplitsKeys>(
      block, {int(blockIdx.z), int(gridDim.z), tile, args.partials});
}

}  // namespace brazen::cuda
