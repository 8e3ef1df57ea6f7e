#pragma once

// The products of products.cuh on `wgmma`: four warps take 64 rows, and read tiles where they lie.

#include "cuda/kernels/fast/tiles.cuh"
#include "cuda/kernels/hopper.cuh"

namespace brazen::cuda {

#define BRAZEN_PRODUCT_OF(type, columns, count, operands, ...)                       \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns "k16.f32." type "." type \
               " {" BRAZEN_NAMES_##count "}, " operands ";"                          \
               : BRAZEN_SUMS_##count(0)                                              \
               : __VA_ARGS__)
#define BRAZEN_PRODUCT(...)                 \
  if constexpr (kIs<T, Half>) {             \
    BRAZEN_PRODUCT_OF("f16", __VA_ARGS__);  \
  } else {                                  \
    BRAZEN_PRODUCT_OF("bf16", __VA_ARGS__); \
  }

/// sums (64 x kColumns) = a b^T, plus the sums if kAdds, for 16 features of two tiles.
template <class T, int kColumns, int kAdds>
__forceinline__ void wgmma_dots(float (*sums)[4], uint64_t a, uint64_t b) {
  if constexpr (kColumns == 64) {
    BRAZEN_PRODUCT(64, 32, "%32, %33, %34, 1, 1, 0, 0", "l"(a), "l"(b), "n"(kAdds))
  } else {
    static_assert(kColumns == 128);
    BRAZEN_PRODUCT(128, 64, "%64, %65, %66, 1, 1, 0, 0", "l"(a), "l"(b), "n"(kAdds))
  }
}

/// sums (64 x kColumns) += a b, for 16 rows of a tile.
template <class T, int kColumns>
__forceinline__ void wgmma_weighted(float (*sums)[4], const uint32_t (&a)[4], uint64_t b) {
  if constexpr (kColumns == 64) {
    BRAZEN_PRODUCT(64, 32, "{%32, %33, %34, %35}, %36, 1, 1, 1, 1", "r"(a[0]), "r"(a[1]), "r"(a[2]),
                   "r"(a[3]), "l"(b))
  } else {
    BRAZEN_PRODUCT(128, 64, "{%64, %65, %66, %67}, %68, 1, 1, 1, 1", "r"(a[0]), "r"(a[1]),
                   "r"(a[2]), "r"(a[3]), "l"(b))
  }
}

template <class T>
class WarpgroupProducts {
 public:
  static constexpr bool kRunsBehind = true;

  template <class A, class B>
  __forceinline__ static void dots(Fragment<B::kRows>& scores, A a, int row, B b) {
    const uint32_t left = start_of(a) + row / 64 * (A::offset(64, 0) / 16), right = start_of(b);
    open(scores);
    wgmma_dots<T, B::kRows, 0>(scores, describe<A>(left, 0, 0), describe<B>(right, 0, 0));
#pragma unroll
    for (int chunk = 2; chunk < A::kChunks; chunk += 2) {
      wgmma_dots<T, B::kRows, 1>(scores, describe<A>(left, 0, chunk), describe<B>(right, 0, chunk));
    }
    commit_wgmma();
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
    commit_wgmma();
  }

  template <int kPending, class Result>
  __forceinline__ static void finish(Result& result) {
    await_wgmma<kPending>();
    pin(result);
  }

  __forceinline__ static void fence_copies() { fence_for_bulk_copies(); }

 private:
  /// Keeps the compiler from moving work on these registers across this point.
  template <class Result>
  __forceinline__ static void pin(Result& result) {
    for_each_value(result, [](float& value, int, int) { asm volatile("" : "+f"(value)); });
  }

  template <class Result>
  __forceinline__ static void open(Result& result) {
    pin(result);
    fence_for_wgmma();
  }

  template <class Shared>
  __forceinline__ static uint32_t start_of(Shared tile) {
    return shared_address(tile.data) / 16;
  }

  /// A transposed operand also needs the step from one panel to the next, in bits 16 and up.
  template <class Shared>
  __forceinline__ static uint64_t describe(uint32_t start, int row, int chunk) {
    constexpr uint32_t kPanel = Shared::offset(0, 8) / 16;
    return swizzled_rows(start + (Shared::offset(row, chunk) / 16 + (kPanel << 16)));
  }
};

}  // namespace brazen::cuda
