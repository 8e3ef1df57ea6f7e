#pragma once

// Warp-wide matrix instructions for the half types, and the copies that feed them. All work from
// sm_75 on, except that `mma` on BFloat needs sm_80.
//
// In a fragment, lane l holds pairs that begin at row l / 4, column 2 * (l % 4) of 8 by 8 tiles.

#include "cuda/kernels/types.cuh"

namespace brazen::cuda {

__forceinline__ uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

/// sums (16 x 8) += a (16 x 16) b (16 x 8).
/// `a` has the tiles at (row, k) = (0, 0), (8, 0), (0, 8), (8, 8). `b0` and `b1` are the tiles of
/// b's transpose at k = 0 and 8. `sums` has a pair for row l / 4, and then one for row l / 4 + 8.
template <class T>
__forceinline__ void mma(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
#define BRAZEN_SUMS "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
#if __CUDA_ARCH__ >= 800
#define BRAZEN_MMA(type)                                                     \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : BRAZEN_SUMS                                                          \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (kIs<T, Half>) {
    BRAZEN_MMA("f16");
  } else {
    BRAZEN_MMA("bf16");
  }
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
__forceinline__ void load_tiles(uint32_t (&tiles)[4], uint32_t row) {
#define BRAZEN_LOAD_TILES(form)                                                           \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" form ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(tiles[0]), "=r"(tiles[1]), "=r"(tiles[2]), "=r"(tiles[3])           \
               : "r"(row)                                                                 \
               : "memory")
  if constexpr (kTransposed) {
    BRAZEN_LOAD_TILES(".trans");
  } else {
    BRAZEN_LOAD_TILES("");
  }
#undef BRAZEN_LOAD_TILES
}

/// Starts to copy 16 aligned bytes to shared memory, or zeros if the source is not `valid`.
__forceinline__ void copy_async(void* shared, const void* global, bool valid = true) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(shared)),
               "l"(global), "r"(valid ? 16 : 0)
               : "memory");
#else
  *static_cast<uint4*>(shared) = valid ? *static_cast<const uint4*>(global) : uint4{};
#endif
}

/// Makes a group of the copies that this thread has started.
__forceinline__ void commit_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

/// Waits until at most `kPending` of this thread's groups are unfinished.
template <int kPending>
__forceinline__ void await_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
#endif
}

}  // namespace brazen::cuda
