#pragma once

// A warp's matrix instructions. mma/fragment.cuh draws which lane holds what.

#include "cuda/kernels/ptx/arithmetic.cuh"

namespace brazen::cuda {

/// sums (16 x 8) += a (16 x 16) b (16 x 8). `b0` and `b1` are the tiles of b's transpose at k = 0
/// and 8. BFloat needs sm_80. So does float, which means TF32 with a k of 8.
template <class T>
__forceinline__ void mma(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
#define BRAZEN_SUMS "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
#if __CUDA_ARCH__ >= 800
#define BRAZEN_MMA(shape, type)                                              \
  asm("mma.sync.aligned." shape ".row.col.f32." type "." type                \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : BRAZEN_SUMS                                                          \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (kIs<T, Half>) BRAZEN_MMA("m16n8k16", "f16");
  if constexpr (kIs<T, BFloat>) BRAZEN_MMA("m16n8k16", "bf16");
  if constexpr (kIs<T, float>) BRAZEN_MMA("m16n8k8", "tf32");
#undef BRAZEN_MMA
#else
  static_assert(kIs<T, Half>);
#pragma unroll
  for (int k = 0; k < 2; ++k) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, "
        "{%0, %1, %2, %3};"
        : BRAZEN_SUMS
        : "r"(a[2 * k]), "r"(a[2 * k + 1]), "r"(k == 0 ? b0 : b1));
  }
#endif
#undef BRAZEN_SUMS
}

/// Reads four 8 by 8 tiles from shared memory. Lane l gives the 16-byte row l % 8 of tile l / 8.
template <bool kTransposed = false>
__forceinline__ void ldmatrix(uint32_t (&tiles)[4], uint32_t row) {
#define BRAZEN_LDMATRIX(form)                                                             \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" form ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(tiles[0]), "=r"(tiles[1]), "=r"(tiles[2]), "=r"(tiles[3])           \
               : "r"(row)                                                                 \
               : "memory")
  if constexpr (kTransposed) BRAZEN_LDMATRIX(".trans");
  if constexpr (!kTransposed) BRAZEN_LDMATRIX("");
#undef BRAZEN_LDMATRIX
}

/// Transposes an 8 by 8 tile.
__forceinline__ uint32_t movmatrix(uint32_t tile) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(tile));
  return tile;
}

}  // namespace brazen::cuda
