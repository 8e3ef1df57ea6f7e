#pragma once

// The products of products.cuh on `wgmma`: four warps take 64 rows, and read tiles where they lie.

#include "cuda/kernels/fast/tiles.cuh"

namespace brazen::cuda {

template <class T>
class WarpgroupProducts {
 public:
  static constexpr bool kRunsBehind = true;

  template <class A, class B>
  __forceinline__ static void dots(Fragment<B::kRows>& scores, A a, int row, B b) {
    const uint32_t left = start_of(a) + row / 64 * (A::offset(64, 0) / 16), right = start_of(b);
    open(scores);
    wgmma<T, B::kRows, false>(scores, describe<A>(left, 0, 0), describe<B>(right, 0, 0));
#pragma unroll
    for (int chunk = 2; chunk < A::kChunks; chunk += 2) {
      wgmma<T, B::kRows>(scores, describe<A>(left, 0, chunk), describe<B>(right, 0, chunk));
    }
    wgmma_commit();
  }

  template <class Weights, class B>
  __forceinline__ static void add_weighted(Fragment<B::kWidth>& sums, Weights& weights, B b) {
    const uint32_t right = start_of(b);
    pin(weights.words);
    open(sums);
#pragma unroll
    for (int k = 0; k < B::kRows / 16; ++k) {
#pragma unroll
      for (int n = 0; n < B::kChunks; n += 16) {
        if (n + 16 <= B::kChunks) {
          wgmma<T, 128, true, true>(sums + n, weights.words[k], describe<B>(right, 16 * k, n));
        } else {
          wgmma<T, 64, true, true>(sums + n, weights.words[k], describe<B>(right, 16 * k, n));
        }
      }
    }
    wgmma_commit();
  }

  template <int kPending, class Result>
  __forceinline__ static void finish(Result& result) {
    wgmma_wait<kPending>();
    pin(result);
  }

  __forceinline__ static void fence_copies() { fence_proxy_async(); }

 private:
  template <class Result>
  __forceinline__ static void open(Result& result) {
    pin(result);
    wgmma_fence();
  }

  template <class Shared>
  __forceinline__ static uint32_t start_of(Shared tile) {
    return shared_address(tile.data) / 16;
  }

  /// A transposed operand also needs the step from one panel to the next.
  template <class Shared>
  __forceinline__ static uint64_t describe(uint32_t start, int row, int chunk) {
    constexpr uint32_t kPanel = Shared::offset(0, 8) / 16;
    return wgmma_descriptor(start + Shared::offset(row, chunk) / 16, kPanel);
  }
};

}  // namespace brazen::cuda
