#pragma once

// A tile of half types on the tensor cores, by `mma` from sm_80 on or by `wgmma` on sm_90. See
// loader.cuh.

#include "cuda/kernels/dense/loader.cuh"
#include "cuda/kernels/mma/fragment.cuh"
#include "cuda/kernels/pipeline/multistage.cuh"

namespace brazen::cuda {

/// An operand's step in shared memory, in rows as they lie in global memory. Those are cut into
/// panels of at most 128 bytes, and swizzled. Padding would spread the banks too, but slows copies.
template <class Operand, int kRows, int kK>
struct StageLayout {
  static constexpr bool kIsKMajor = Operand::kIsKMajor;
  static constexpr int kSize = kRows * kK, kHeight = kIsKMajor ? kRows : kK;
  static constexpr int kWidth = kSize / kHeight < 64 ? kSize / kHeight : 64;

  static int at(unsigned row, unsigned k) {
    const unsigned down = kIsKMajor ? row : k, across = kIsKMajor ? k : row;
    return (across / kWidth * kHeight + down) * kWidth +
           (across % kWidth ^ down % 8 / (64 / kWidth) * 8);
  }

  /// Starts to copy a thread's chunks of a step.
  template <class Map, class Rows>
  static __forceinline__ void fill(typename Map::T* stage, const Loader<Map, Rows>& loader,
                                   const KStep& step) {
    const auto place = [&](int slot) { return stage + at(Map::row(slot), Map::k(slot)); };
    if (!loader.is_regular(step))
      return loader.for_each_chunk(step,
                                   [&](int slot, auto chunk) { store_pack(place(slot), chunk); });
    loader.for_each_source(step, [&](int slot, const void* source, bool is_present) {
      cp_async(place(slot), source, is_present);
    });
  }

  /// Sixteen rows by sixteen of k, as `mma` takes an a, or two b's in neighbouring registers.
  template <bool kIsB>
  static __forceinline__ void read(uint32_t (&tiles)[4], uint32_t stage, int row, int k) {
    const unsigned lane = threadIdx.x % kWarp, fast = lane & 8, slow = lane / 16 * 8;
    const unsigned down = kIsB ? slow : fast, along = kIsB ? fast : slow;
    const int own = kIsKMajor ? at(down + lane % 8, k + along) + row * kWidth
                              : at(row + down, along + lane % 8) + k * kWidth;
    ldmatrix<!kIsKMajor>(tiles, stage + 2 * own);
  }
};

/// sums += a b^T, for one block of A and kCount / 8 of B that follow one another. The whole
/// warpgroup calls it, and does `meanwhile` before it waits.
template <class A, class B, int kCount>
__forceinline__ void multiply_blocks(float (&sums)[kCount][4], uint32_t a, uint32_t b,
                                     auto meanwhile) {
  const auto describe = [](bool is_k_major, uint32_t start, int k) {
    return is_k_major ? wgmma_descriptor(start / 16 + k / 8)
                      : wgmma_descriptor(start / 16 + k * 8, kSm90BlockBytes / 16);
  };
  pin(sums);
  wgmma_fence();
#pragma unroll
  for (int k = 0; k < kSm90Block; k += 16) {
    wgmma<typename A::Element, 8 * kCount, true, !B::kIsKMajor, !A::kIsKMajor>(
        sums, describe(A::kIsKMajor, a, k), describe(B::kIsKMajor, b, k));
  }
  wgmma_commit();
  meanwhile();
  wgmma_wait<0>();
  pin(sums);
}

/// Has `add_to(sums)` add a step's products, times `scale` if kScaled.
template <bool kScaled, int kCount>
__forceinline__ void add_step(float (&sums)[kCount][4], const float& scale, auto add_to) {
  if (!kScaled) return add_to(sums);
  float terms[kCount][4] = {};
  add_to(terms);
#pragma unroll
  for (int i = 0; i < 4 * kCount; ++i) sums[i / 4][i % 4] += scale * terms[i / 4][i % 4];
}

/// Finishes the 16 by 16 sums at (row, column). Neighbouring lanes trade pairs, so that each has
/// four neighbours.
__forceinline__ void finish_square(const float (*sums)[4], int row, int column,
                                   const auto& epilogue) {
  const int lane = threadIdx.x % kWarp;
  const bool odd = lane % 2;
#pragma unroll
  for (int i = 0; i < 4; i += 2) {
    const float *left = sums[0] + i, *right = sums[1] + i;
    const float x = shuffle_xor(odd ? left[0] : right[0], 1);
    const float y = shuffle_xor(odd ? left[1] : right[1], 1);
    epilogue(row + lane_row(i / 2), column + (lane & 1) * 8 + (lane & 2) * 2,
             Pack<float, 4>{odd ? x : left[0], odd ? y : left[1], odd ? right[0] : x,
                            odd ? right[1] : y});
  }
}

/// The warps form a grid of kDown by kAcross. For `wgmma` each has 16 whole rows, and kK is a
/// block.
template <class A, class B, int kTileM, int kTileN, int kK, int kDown, int kAcross, int kStages,
          bool kWgmma>
struct TensorCoreTile {
  using Left = typename A::Element;
  using Right = Left;
  static constexpr int kM = kTileM, kN = kTileN, kThreads = kDown * kAcross * kWarp;
  static constexpr int kWarpM = kM / kDown, kWarpN = kN / kAcross;
  static constexpr int kLeastBlocks =
      kWgmma ? (kN > 128 ? 1 : 2) : (kWarpM * kWarpN > 2048 ? 256 : 384) / kThreads;

  template <bool kScaled = false, class RowsA, class RowsB>
  static __forceinline__ void run(const GemmProblem& problem, RowsA rows_a, RowsB rows_b,
                                  auto steps, auto epilogue) {
    __shared__ float scales[kStages];
    const Loader<ThreadMap<A, kM, kK, kThreads>, RowsA> a(rows_a, problem.operands[0]);
    const Loader<ThreadMap<B, kN, kK, kThreads>, RowsB> b(rows_b, problem.operands[1]);
    const unsigned warp = kWgmma ? warp_in_block() : threadIdx.x / kWarp;
    const int row = warp / kAcross * kWarpM, column = warp % kAcross * kWarpN;
    const auto staged = [](int stage) { return shared_memory<Left>() + stage * (kM + kN) * kK; };
    int waiting = 0;
    const auto copy = [&](int stage) {
      const KStep step = steps.next(kK);
      if (step.length <= 0) return;
      LayoutA::fill(staged(stage), a, step);
      LayoutB::fill(staged(stage) + LayoutA::kSize, b, step);
      if (kScaled && threadIdx.x == 0) scales[stage] = step.scale;
      ++waiting;
    };

    Sums sums = {};
    Multistage<kStages> pipeline;
    for (pipeline.prime(copy); waiting > 0; --waiting) {
      const int stage = pipeline.take();
      if constexpr (kWgmma) fence_proxy_async();
      __syncthreads();
      const uint32_t from_a = shared_address(staged(stage)), from_b = from_a + 2 * LayoutA::kSize;
      if constexpr (kWgmma) {
        multiply_blocks<A, B>(sums, from_a + warp / 4 * kSm90BlockBytes, from_b,
                              [&] { pipeline.fill(copy); });
      } else {
        pipeline.fill(copy);
        add_step<kScaled>(sums, scales[stage],
                          [&](Sums& to) { multiply(to, from_a, from_b, row, column); });
      }
    }
#pragma unroll
    for (int i = 0; i < kWarpM / 16 * kTilesAcross; i += 2)
      finish_square(sums + i, row + i / kTilesAcross * 16, column + i % kTilesAcross * 8, epilogue);
  }

 private:
  static constexpr int kTilesAcross = kWarpN / 8;
  using Sums = float[kWarpM / 16 * kTilesAcross][4];
  using LayoutA = StageLayout<A, kM, kK>;
  using LayoutB = StageLayout<B, kN, kK>;

  static __forceinline__ void multiply(Sums& sums, uint32_t a, uint32_t b, int row, int column) {
#pragma unroll
    for (int k = 0; k < kK; k += 16) {
      uint32_t left[kWarpM / 16][4], right[4];
#pragma unroll
      for (int i = 0; i < kWarpM / 16; ++i)
        LayoutA::template read<false>(left[i], a, row + 16 * i, k);
#pragma unroll
      for (int j = 0; j < kTilesAcross; j += 2) {
        LayoutB::template read<true>(right, b, column + 8 * j, k);
#pragma unroll
        for (int i = 0; i < kWarpM / 16; ++i) {
          mma<Left>(sums[i * kTilesAcross + j], left[i], right[0], right[1]);
          mma<Left>(sums[i * kTilesAcross + j + 1], left[i], right[2], right[3]);
        }
      }
    }
  }
};

}  // namespace brazen::cuda
