#pragma once

// Flash attention, for many queries: no score is ever in memory.

#include "cuda/kernels/attention/mainloop.cuh"

namespace brazen::cuda {

/// A block keeps a tile of rows, and a slice of their output, through all the keys that they see.
/// The values run a step behind the keys, so that one step's P V can go on during the next softmax.
template <class Traits>
__global__ __launch_bounds__(Traits::kThreads,
                             1) void flash_attention(const __grid_constant__ AttentionArgs args) {
  using Mma = typename Traits::Mma;
  constexpr int kStep = Traits::kStep;
  await_inputs();
  QueryBlock<Traits> block(args);
  const SharedTiles<Traits> tiles;
  const int begin = block.span.begin, end = block.span.end;
  const int column = blockIdx.y * Traits::kValueWidth;
  const auto keys = block.keys(), values = block.values(column);

  Fragment<Traits::kValueWidth> sums = {};
  if (begin < end) {
    block.load_rows(tiles.a0, args.q, args.key_width);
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
#pragma unroll
  for (int r = 0; r < 2; ++r) {
    const Query query = block.query(r);
    store_row(query.row_of<typename Traits::Element>(args.out), column,
              block.has_query(r) ? args.value_width : 0, sums, r,
              block.normalizer(block.softmax_of(r), query.head));
  }
}

}  // namespace brazen::cuda
