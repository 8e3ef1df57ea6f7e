#pragma once

// sm_90a's matrix instruction for a group of four warps, and the bulk copies that feed it.

#include "cuda/kernels/tensor_core.cuh"

namespace brazen::cuda {

/// An mbarrier in shared memory. A phase ends when all its arrivals and expected bytes have come.
struct PhaseBarrier {
  void prepare(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals)
                 : "memory");
  }
  void arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
  }
  void arrive_expecting(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)
                 : "memory");
  }
  void expect(int bytes) const {
    asm volatile("mbarrier.expect_tx.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(bytes)
                 : "memory");
  }
  /// Waits for the end of an even phase (0) or an odd one (1).
  void await(int parity) const {
    uint32_t ended;
    do {
      asm volatile(
          "{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; "
          "selp.u32 %0, 1, 0, p; }"
          : "=r"(ended)
          : "r"(address), "r"(parity)
          : "memory");
    } while (ended == 0);
  }

  uint32_t address;
};

/// Lets bulk copies see what this thread has written to shared memory.
__forceinline__ void fence_for_bulk_copies() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

/// True in one lane, in a way that lets the compiler use uniform instructions. The whole warp calls
/// it.
__forceinline__ bool is_elected() {
  uint32_t elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }"
               : "=r"(elected));
  return elected != 0;
}

/// Addresses and size are multiples of 16.
__forceinline__ void copy_bulk(uint32_t shared, const void* global, int bytes, PhaseBarrier done) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(shared),
      "l"(global), "r"(bytes), "r"(done.address)
      : "memory");
}

/// Asks for bytes to be brought to the second-level cache. Address and size are multiples of 16.
__forceinline__ void prefetch_bulk(const void* global, int bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(global), "r"(bytes));
}

/// Must come between writing registers and a `wgmma` that reads them.
__forceinline__ void fence_for_wgmma() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__forceinline__ void commit_wgmma() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}
template <int kPending>
__forceinline__ void await_wgmma() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

/// Describes rows of 128 bytes in which the 16-byte piece c of row r lies at c ^ r % 8. They start
/// on a multiple of 1024 bytes, and the address is 32 bytes further for each 16 columns to skip.
__forceinline__ uint64_t swizzled_rows(uint32_t address_over_16) {
  constexpr uint64_t kEightRows = 1024 / 16, kSwizzle128 = 1;
  return kSwizzle128 << 62 | kEightRows << 32 | address_over_16;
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
#define BRAZEN_WGMMA(type, n, count, operands)                                 \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type \
               " {" BRAZEN_NAMES_##count "}, " operands ", 1, 1, 1, 0;"        \
               : BRAZEN_SUMS_##count(0)                                        \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b))
#define BRAZEN_WGMMA_IF(n, count, operands)                                               \
  if constexpr (8 * kTiles == n && kIs<T, Half>) BRAZEN_WGMMA("f16", n, count, operands); \
  if constexpr (8 * kTiles == n && kIs<T, BFloat>) BRAZEN_WGMMA("bf16", n, count, operands);

/// Starts sums (64 x n) += a (64 x 16) b^T, where `b` describes n rows. Each warp has 16 rows of
/// `a` and of `sums`, laid out as for n / 8 calls of `mma`.
template <class T, int kTiles>
__forceinline__ void wgmma(float (&sums)[kTiles][4], const uint32_t (&a)[4], uint64_t b) {
  static_assert(kTiles >= 2 && kTiles <= 32 && (kTiles & (kTiles - 1)) == 0);
  BRAZEN_WGMMA_IF(16, 8, "{%8, %9, %10, %11}, %12")
  BRAZEN_WGMMA_IF(32, 16, "{%16, %17, %18, %19}, %20")
  BRAZEN_WGMMA_IF(64, 32, "{%32, %33, %34, %35}, %36")
  BRAZEN_WGMMA_IF(128, 64, "{%64, %65, %66, %67}, %68")
  BRAZEN_WGMMA_IF(256, 128, "{%128, %129, %130, %131}, %132")
}

}  // namespace brazen::cuda
