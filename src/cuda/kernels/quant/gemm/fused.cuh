#pragma once

// The epilogue with which a gemm on tensor cores does a step of op::kFusedLinear.

#include "cuda/kernels/epilogue/program.cuh"
#include "cuda/kernels/quant/gemm/fused_args.h"
#include "cuda/kernels/quant/gemm/sm80_gemm.cuh"
#include "cuda/kernels/quant/gemm/sm90_gemm.cuh"

namespace brazen::cuda {

/// Has a Finish for each sibling, or one for a pair. A thread takes kWidth columns at a time.
template <class T, int kWidth, class... Programs>
struct RunOnTile {
  template <int kTokens, class Args>
  __forceinline__ static void finish(const Args& args, const Tile& tile, const TileRow<T>* rows,
                                     const int64_t* output_rows) {
    constexpr int kLanes = (Args::kIsPaired ? kRowsApart : kTileColumns) / kWidth;
    constexpr int kApart = kGemmThreads / kLanes, kAtOnce = kTokens < 4 * kApart ? 1 : 4;
    const int column = threadIdx.x % kLanes * kWidth;
    if (tile.column + column >= tile.w.rows) return;
    const auto run = [&](auto program) {
      // Starts to read one token's operands, and gives what then finishes it.
      const auto start = [&](int token) {
        const Place place{output_rows[min(token, tile.tokens - 1)], tile.column + column,
                          tile.w.rows, [&] { return tile.expert; }};
        return [=, &tile, rest = program.template start<kWidth>(args.programs, place)] {
          if (token >= tile.tokens) return;
          const auto first = load_pack<kWidth>(&rows[token][column]);
          if constexpr (Args::kIsPaired) {
            rest(kIgnoreValue, first, load_pack<kWidth>(&rows[token][column + kRowsApart]));
          } else {
            rest(kIgnoreValue, first);
          }
        };
      };
#pragma unroll 1
      for (int token = threadIdx.x / kLanes; token < tile.tokens; token += kAtOnce * kApart)
        start_all_then_finish<kAtOnce, kApart>(start, token);
    };
    int number = 0;
    ((sizeof...(Programs) == 1 || number++ == tile.sibling ? run(Programs{}) : void()), ...);
  }

 private:
  template <int kCount, int kApart>
  __forceinline__ static void start_all_then_finish(auto start, int token) {
    const auto finish = start(token);
    if constexpr (kCount > 1) start_all_then_finish<kCount - 1, kApart>(start, token + kApart);
    finish();
  }
};

template <class T, int kWidth, class... Programs>
struct StagedSum<RunOnTile<T, kWidth, Programs...>> {
  using Type = T;
};

}  // namespace brazen::cuda
