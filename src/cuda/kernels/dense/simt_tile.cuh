#pragma once

// A tile by ordinary multiply-adds, for any dtype and any GPU. See loader.cuh.

#include "cuda/kernels/dense/loader.cuh"
#include "cuda/kernels/mma/simt.cuh"

namespace brazen::cuda {

/// Carries an operand's next step through registers, and widens it into shared memory.
template <class Map, class Rows, bool kScaled>
struct WideningLoader {
  using Sum = Wide<typename Map::T>;
  using Chunk = Pack<typename Map::T, Map::kChunk>;

  __forceinline__ void load(const KStep& step) {
    if (!loader.is_regular(step)) return;
    loader.for_each_source(step, [&](int slot, const auto* source, bool is_present) {
      chunks[slot] = is_present ? *reinterpret_cast<const uint4*>(source) : uint4{};
    });
  }

  __forceinline__ void store(const KStep& step, auto& staged) const {
    const auto put = [&](int slot, const Chunk& chunk) {
      auto wide = widen_pack<Sum>(chunk);
#pragma unroll
      for (int i = 0; i < Map::kChunk; ++i) {
        if (kScaled) wide[i] = wide[i] * Sum(step.scale);
        if (Map::kIsKMajor) staged[Map::k(slot) + i][Map::row(slot)] = wide[i];
      }
      if (!Map::kIsKMajor) store_pack(&staged[Map::k(slot)][Map::row(slot)], wide);
    };
    if (!loader.is_regular(step)) return loader.for_each_chunk(step, put);
#pragma unroll
    for (int slot = 0; slot < Map::kSlots; ++slot) {
      if (Map::has(slot)) put(slot, bit_cast<Chunk>(chunks[slot]));
    }
  }

  Loader<Map, Rows> loader;
  uint4 chunks[Map::kSlots];
};

/// The threads form a grid of kDown by kAcross.
template <class A, class B, int kTileM, int kTileN, int kK, int kDown, int kAcross>
struct SimtTile {
  using Left = typename A::Element;
  using Right = typename B::Element;
  static constexpr int kM = kTileM, kN = kTileN, kThreads = kDown * kAcross;
  /// Left to itself, the compiler takes so many registers that few warps fit.
  static constexpr int kLeastBlocks = 512 / kThreads;

  template <bool kScaled = false, class RowsA, class RowsB>
  static __forceinline__ void run(const GemmProblem& problem, RowsA rows_a, RowsB rows_b,
                                  auto steps, auto epilogue) {
    WideningLoader<ThreadMap<A, kM, kK, kThreads>, RowsA, kScaled> a{{rows_a, problem.operands[0]}};
    WideningLoader<ThreadMap<B, kN, kK, kThreads>, RowsB, false> b{{rows_b, problem.operands[1]}};
    SimtMma<Wide<Left>, kM, kN, kK, kDown, kAcross> product;
    product.multiply(a, b, steps);
    product.finish(epilogue);
  }
};

}  // namespace brazen::cuda
