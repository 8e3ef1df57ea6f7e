#pragma once

// Blocks of 64 by 64 halves on sm_90a: the copy engine brings them to shared memory, in swizzled
// rows of 128 bytes, and `wgmma` multiplies them there.

#include "cuda/kernels/dense/stages.cuh"
#include "cuda/kernels/hopper.cuh"

namespace brazen::cuda {

/// Starts to copy a block of a factor, with zeros for what lies outside it.
template <class F>
__forceinline__ void fetch_block(uint32_t to, const TensorMap& map, int line, int depth, int matrix,
                                 PhaseBarrier done) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3, %4}], [%5];" ::"r"(to),
      "l"(&map), "r"(F::kDenseInDepth ? depth : line), "r"(F::kDenseInDepth ? line : depth),
      "r"(matrix), "r"(done.address)
      : "memory");
}

/// Describes sixteen of the depth, from `k` on, of blocks that follow one another.
template <class F>
__forceinline__ uint64_t describe_blocks(uint32_t first, int k) {
  if (F::kDenseInDepth) return swizzled_rows(first / 16 + k / 8);
  return swizzled_rows(first / 16 + k * 8 + (kHopperBlockBytes / 16 << 16));
}

/// sums += a b, for one block of A and kTiles / 8 of B. The whole warpgroup calls it, and
/// does `meanwhile` before it waits.
template <class A, class B, int kTiles, class Meanwhile>
__forceinline__ void multiply_blocks(float (&sums)[kTiles][4], uint32_t a, uint32_t b,
                                     Meanwhile meanwhile) {
#define BRAZEN_MULTIPLY(type, n, count, operands)                              \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type \
               " {" BRAZEN_NAMES_##count "}, " operands ";"                    \
               : BRAZEN_SUMS_##count(0)                                        \
               : "l"(describe_blocks<A>(a, k)), "l"(describe_blocks<B>(b, k)), \
                 "n"(int{!A::kDenseInDepth}), "n"(int{!B::kDenseInDepth}))
#define BRAZEN_MULTIPLY_IF(n, count, operands)                                               \
  if constexpr (8 * kTiles == n && kIs<T, Half>) BRAZEN_MULTIPLY("f16", n, count, operands); \
  if constexpr (8 * kTiles == n && kIs<T, BFloat>) BRAZEN_MULTIPLY("bf16", n, count, operands);
  using T = typename A::Element;
  // Keeps the compiler from moving other uses of the sums between the fence and the wait.
  const auto pin = [&] {
#pragma unroll
    for (int i = 0; i < kTiles; ++i) asm volatile("" : BRAZEN_SUMS_4(i));
  };
  pin();
  fence_for_wgmma();
#pragma unroll
  for (int k = 0; k < kHopperBlock; k += 16) {
    BRAZEN_MULTIPLY_IF(64, 32, "%32, %33, 1, 1, 1, %34, %35")
    BRAZEN_MULTIPLY_IF(128, 64, "%64, %65, 1, 1, 1, %66, %67")
    BRAZEN_MULTIPLY_IF(256, 128, "%128, %129, 1, 1, 1, %130, %131")
  }
  commit_wgmma();
  meanwhile();
  await_wgmma<0>();
  pin();
#undef BRAZEN_MULTIPLY_IF
#undef BRAZEN_MULTIPLY
}

/// Rounds the two fragments of a 16 by 16 tile to T, and transposes the tile.
template <class T>
__forceinline__ void transpose_rounded(float (&left)[4], float (&right)[4]) {
  const auto turned = [](const float* pair) {
    uint32_t word = narrow_pair<T>(pair[0], pair[1]);
    asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(word));
    return widen_pair<T>(word);
  };
  const float2 pairs[] = {turned(left), turned(right), turned(left + 2), turned(right + 2)};
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    left[2 * i] = pairs[i].x, left[2 * i + 1] = pairs[i].y;
    right[2 * i] = pairs[2 + i].x, right[2 * i + 1] = pairs[2 + i].y;
  }
}

}  // namespace brazen::cuda
