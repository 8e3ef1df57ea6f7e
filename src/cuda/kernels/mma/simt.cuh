#pragma once

// A block's product by ordinary multiply-adds, for any type of sum and any GPU.

#include "cuda/kernels/scheduler/tiles.cuh"

namespace brazen::cuda {

/// The threads form a grid of kDown by kAcross. Each has squares of 4 by 4 sums that are spread
/// over the tile, so that a warp reads neighbouring addresses.
template <class Sum, int kM, int kN, int kK, int kDown, int kAcross>
struct SimtMma {
  static constexpr int kRows = kM / kDown, kPacks = kN / kAcross / 4;

  /// sums += a b^T. A loader's `load(step)` starts to read a step into its registers, and its
  /// `store(step, staged)` writes that to `staged[k][row]`, with zeros past the step's length.
  __forceinline__ void multiply(auto& a, auto& b, auto steps) {
    __shared__ alignas(16) Sum staged_a[kK][kM + 4], staged_b[kK][kN + 4];
    KStep step = steps.next(kK);
    a.load(step);
    b.load(step);
    while (step.length > 0) {
      a.store(step, staged_a);
      b.store(step, staged_b);
      __syncthreads();
      step = steps.next(kK);
      a.load(step);
      b.load(step);
#pragma unroll 8
      for (int k = 0; k < kK; ++k) {
        Pack<Sum, 4> left[kRows / 4], right[kPacks];
#pragma unroll
        for (int i = 0; i < kRows; i += 4) left[i / 4] = load_pack<4>(&staged_a[k][row(i)]);
#pragma unroll
        for (int j = 0; j < kPacks; ++j) right[j] = load_pack<4>(&staged_b[k][column(j)]);
#pragma unroll
        for (int at = 0; at < kRows * kPacks * 4; ++at) {
          const int i = at / 4 / kPacks, j = at / 4 % kPacks;
          sums[at / 4][at % 4] = sums[at / 4][at % 4] + left[i / 4][i % 4] * right[j][at % 4];
        }
      }
      __syncthreads();
    }
  }

  __forceinline__ void finish(const auto& epilogue) const {
#pragma unroll
    for (int at = 0; at < kRows * kPacks; ++at)
      epilogue(row(at / kPacks), column(at % kPacks), bit_cast<Pack<Sum, 4>>(sums[at]));
  }

  static int row(int i) { return (i / 4 * kDown + threadIdx.x / kAcross) * 4 + i % 4; }
  static int column(int pack) { return (pack * kAcross + threadIdx.x % kAcross) * 4; }

  Sum sums[kRows * kPacks][4] = {};
};

}  // namespace brazen::cuda
