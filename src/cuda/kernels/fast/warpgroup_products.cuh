#pragma once

// The products of products.cuh on `wgmma`: four warps take 64 rows, and read tiles where they lie.

#include "cuda/kernels/fast/tiles.cuh"

namespace brazen::cuda {

#define BRAZEN_8_SUMS(s, n)                                                      \
  "+f"(s[n][0]), "+f"(s[n][1]), "+f"(s[n][2]), "+f"(s[n][3]), "+f"(s[n + 1][0]), \
      "+f"(s[n + 1][1]), "+f"(s[n + 1][2]), "+f"(s[n + 1][3])
#define BRAZEN_32_SUMS(s, n) \
  BRAZEN_8_SUMS(s, n), BRAZEN_8_SUMS(s, n + 2), BRAZEN_8_SUMS(s, n + 4), BRAZEN_8_SUMS(s, n + 6)
#define BRAZEN_64_SUMS(s, n) BRAZEN_32_SUMS(s, n), BRAZEN_32_SUMS(s, n + 8)
#define BRAZEN_32_NAMES                                                                        \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, " \
  "%20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define BRAZEN_64_NAMES                                                                          \
  BRAZEN_32_NAMES                                                                                \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, " \
  "%50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define BRAZEN_WGMMA_OF(type, columns, count, operands, ...)                         \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns "k16.f32." type "." type \
               " {" BRAZEN_##count##_NAMES "}, " operands ";"                        \
               : BRAZEN_##count##_SUMS(sums, 0)                                      \
               : __VA_ARGS__)
#define BRAZEN_WGMMA(...)                 \
  if constexpr (kIs<T, Half>) {           \
    BRAZEN_WGMMA_OF("f16", __VA_ARGS__);  \
  } else {                                \
    BRAZEN_WGMMA_OF("bf16", __VA_ARGS__); \
  }

/// sums (64 x kColumns) = a b^T, plus the sums if kAdds, for 16 features of two tiles.
template <class T, int kColumns, int kAdds>
__forceinline__ void wgmma_dots(float (*sums)[4], uint64_t a, uint64_t b) {
  if constexpr (kColumns == 64) {
    BRAZEN_WGMMA(64, 32, "%32, %33, %34, 1, 1, 0, 0", "l"(a), "l"(b), "n"(kAdds))
  } else {
    static_assert(kColumns == 128);
    BRAZEN_WGMMA(128, 64, "%64, %65, %66, 1, 1, 0, 0", "l"(a), "l"(b), "n"(kAdds))
  }
}

/// sums (64 x kColumns) += a b, for 16 rows of a tile.
template <class T, int kColumns>
__forceinline__ void wgmma_weighted(float (*sums)[4], const uint32_t (&a)[4], uint64_t b) {
  if constexpr (kColumns == 64) {
    BRAZEN_WGMMA(64, 32, "{%32, %33, %34, %35}, %36, 1, 1, 1, 1", "r"(a[0]), "r"(a[1]), "r"(a[2]),
                 "r"(a[3]), "l"(b))
  } else {
    BRAZEN_WGMMA(128, 64, "{%64, %65, %66, %67}, %68, 1, 1, 1, 1", "r"(a[0]), "r"(a[1]), "r"(a[2]),
                 "r"(a[3]), "l"(b))
  }
}

template <class T>
class WarpgroupProducts {
 public:
  template <class A, class B>
  __forceinline__ static void dots(Fragment<B::kRows>& scores, A a, int row, B b) {
    const uint32_t left = start_of(a) + row / 64 * (A::offset(64, 0) / 16), right = start_of(b);
    open(scores);
    wgmma_dots<T, B::kRows, 0>(scores, describe<A>(left, 0, 0), describe<B>(right, 0, 0));
#pragma unroll
    for (int chunk = 2; chunk < A::kChunks; chunk += 2) {
      wgmma_dots<T, B::kRows, 1>(scores, describe<A>(left, 0, chunk), describe<B>(right, 0, chunk));
    }
    close();
  }

  template <class Weights, class B>
  __forceinline__ static void add_weighted(Fragment<B::kWidth>& sums, Weights& weights, B b) {
    const uint32_t right = start_of(b);
#pragma unroll
    for (int i = 0; i < B::kRows / 4; ++i) asm volatile("" : "+r"(weights.words[i / 4][i % 4]));
    open(sums);
#pragma unroll
    for (int k = 0; k < B::kRows / 16; ++k) {
#pragma unroll
      for (int n = 0; n < B::kChunks; n += 16) {
        if (n + 16 <= B::kChunks) {
          wgmma_weighted<T, 128>(sums + n, weights.words[k], describe<B>(right, 16 * k, n));
        } else {
          wgmma_weighted<T, 64>(sums + n, weights.words[k], describe<B>(right, 16 * k, n));
        }
      }
    }
    close();
  }

  template <int kPending, class Result>
  __forceinline__ static void finish(Result& result) {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
    pin(result);
  }

  /// The copies are issued while the products run.
  template <class Multiply, class Copy>
  __forceinline__ static void step(Multiply multiply, Copy copy) {
    await_copies<0>();
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    __syncthreads();
    multiply();
    copy();
    commit_copies();
  }

 private:
  /// Keeps the compiler from moving work on these registers across this point.
  template <class Result>
  __forceinline__ static void pin(Result& result) {
    for_each_value(result, [](float& value, int, int) { asm volatile("" : "+f"(value)); });
  }

  template <class Result>
  __forceinline__ static void open(Result& result) {
    pin(result);
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
  }
  __forceinline__ static void close() {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
  }

  template <class Shared>
  __forceinline__ static uint32_t start_of(Shared tile) {
    return shared_address(tile.data) / 16;
  }

  /// A matrix descriptor: the address, the steps between panels and between runs of 8 rows, all in
  /// chunks, and the 128-byte swizzle.
  template <class Shared>
  __forceinline__ static uint64_t describe(uint32_t start, int row, int chunk) {
    constexpr uint32_t kPanel = Shared::offset(0, 8) / 16, kRun = Shared::offset(8, 0) / 16;
    const uint32_t low = start + (Shared::offset(row, chunk) / 16 + (kPanel << 16));
    return uint64_t{kRun | 1U << 30} << 32 | low;
  }
};

}  // namespace brazen::cuda
