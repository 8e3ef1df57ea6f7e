#pragma once

// sm_90a's asynchronous matrix instruction, for a warpgroup of four warps. mma/fragment.cuh draws
// its operands.

#include "cuda/kernels/ptx/arithmetic.cuh"

namespace brazen::cuda {

/// Must come between writing registers and a `wgmma` that reads them.
__forceinline__ void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__forceinline__ void wgmma_commit() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}
/// `pin` the sums afterwards, or the compiler may read them sooner.
template <int kPending>
__forceinline__ void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

#define BRAZEN_NAMES_8 "%0, %1, %2, %3, %4, %5, %6, %7"
#define BRAZEN_NAMES_16 BRAZEN_NAMES_8 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define BRAZEN_NAMES_32                                                           \
  BRAZEN_NAMES_16                                                                 \
  ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, " \
  "%31"
#define BRAZEN_NAMES_64                                                                     \
  BRAZEN_NAMES_32                                                                           \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, " \
  "%49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define BRAZEN_NAMES_128                                                                       \
  BRAZEN_NAMES_64                                                                              \
  ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, "    \
  "%81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, %96, %97, %98, " \
  "%99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, %112, %113, "  \
  "%114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define BRAZEN_SUMS_4(i) "+f"(sums[i][0]), "+f"(sums[i][1]), "+f"(sums[i][2]), "+f"(sums[i][3])
#define BRAZEN_SUMS_8(i) BRAZEN_SUMS_4(i), BRAZEN_SUMS_4(i + 1)
#define BRAZEN_SUMS_16(i) BRAZEN_SUMS_8(i), BRAZEN_SUMS_8(i + 2)
#define BRAZEN_SUMS_32(i) BRAZEN_SUMS_16(i), BRAZEN_SUMS_16(i + 4)
#define BRAZEN_SUMS_64(i) BRAZEN_SUMS_32(i), BRAZEN_SUMS_32(i + 8)
#define BRAZEN_SUMS_128(i) BRAZEN_SUMS_64(i), BRAZEN_SUMS_64(i + 16)
#define BRAZEN_WGMMA_OF(type, n, count, operands, ...)                         \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type \
               " {" BRAZEN_NAMES_##count "}, " operands ";"                    \
               : BRAZEN_SUMS_##count(0)                                        \
               : __VA_ARGS__, "l"(b), "n"(int{kAdds}), "n"(int{kTransposeB}))
#define BRAZEN_WGMMA(n, ...)                                                     \
  if constexpr (kN == n && kIs<T, Half>) BRAZEN_WGMMA_OF("f16", n, __VA_ARGS__); \
  if constexpr (kN == n && kIs<T, BFloat>) BRAZEN_WGMMA_OF("bf16", n, __VA_ARGS__)

/// Starts sums (64 x kN) = a (64 x 16) b^T, plus the sums if kAdds. `b` is the descriptor of kN
/// rows, or if transposed of 16. `a` is a descriptor too, or else each warp's 16 rows as for `mma`.
template <class T, int kN, bool kAdds = true, bool kTransposeB = false, bool kTransposeA = false,
          class A>
__forceinline__ void wgmma(float (*sums)[4], const A& a, uint64_t b) {
  static_assert(kN >= 16 && kN <= 256 && (kN & (kN - 1)) == 0);
  if constexpr (kIs<A, uint64_t>) {
#define BRAZEN_A "l"(a), "n"(int{kTransposeA})
    BRAZEN_WGMMA(16, 8, "%8, %10, %11, 1, 1, %9, %12", BRAZEN_A);
    BRAZEN_WGMMA(32, 16, "%16, %18, %19, 1, 1, %17, %20", BRAZEN_A);
    BRAZEN_WGMMA(64, 32, "%32, %34, %35, 1, 1, %33, %36", BRAZEN_A);
    BRAZEN_WGMMA(128, 64, "%64, %66, %67, 1, 1, %65, %68", BRAZEN_A);
    BRAZEN_WGMMA(256, 128, "%128, %130, %131, 1, 1, %129, %132", BRAZEN_A);
#undef BRAZEN_A
  } else {
#define BRAZEN_A "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3])
    BRAZEN_WGMMA(16, 8, "{%8, %9, %10, %11}, %12, %13, 1, 1, %14", BRAZEN_A);
    BRAZEN_WGMMA(32, 16, "{%16, %17, %18, %19}, %20, %21, 1, 1, %22", BRAZEN_A);
    BRAZEN_WGMMA(64, 32, "{%32, %33, %34, %35}, %36, %37, 1, 1, %38", BRAZEN_A);
    BRAZEN_WGMMA(128, 64, "{%64, %65, %66, %67}, %68, %69, 1, 1, %70", BRAZEN_A);
    BRAZEN_WGMMA(256, 128, "{%128, %129, %130, %131}, %132, %133, 1, 1, %134", BRAZEN_A);
#undef BRAZEN_A
  }
}

}  // namespace brazen::cuda
