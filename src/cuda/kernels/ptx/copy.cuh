#pragma once

// Asynchronous copies from global to shared memory. Before sm_80, `cp_async` copies at once. The
// tensor memory accelerator (TMA) needs sm_90, and counts its bytes on an mbarrier.

#include "cuda/kernels/ptx/sync.cuh"
#include "cuda/kernels/types.cuh"

namespace brazen::cuda {

__forceinline__ uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

/// The block's dynamic shared memory, aligned as swizzled rows must be.
template <class T = char>
__forceinline__ T* shared_memory() {
  extern __shared__ __align__(1024) char dynamic_memory[];
  return reinterpret_cast<T*>(dynamic_memory);
}

/// Starts to copy the first `bytes` of kBytes, and fills the rest with zeros. With kWholeLine, the
/// L2 cache fetches all 128 bytes around them.
template <int kBytes = 16, bool kWholeLine = false>
__forceinline__ void cp_async_prefix(uint32_t shared, const void* global, int bytes = kBytes) {
#if __CUDA_ARCH__ >= 800
#define BRAZEN_CP_ASYNC(form)                                                                   \
  asm volatile("cp.async." form " [%0], [%1], %2, %3;" ::"r"(shared), "l"(global), "n"(kBytes), \
               "r"(bytes)                                                                       \
               : "memory")
  if constexpr (kBytes < 16) BRAZEN_CP_ASYNC("ca.shared.global");
  if constexpr (kBytes == 16 && !kWholeLine) BRAZEN_CP_ASYNC("cg.shared.global");
  if constexpr (kBytes == 16 && kWholeLine) BRAZEN_CP_ASYNC("cg.shared.global.L2::128B");
#undef BRAZEN_CP_ASYNC
#else
  using Word = decltype(word_of_size<kBytes>());
  auto* const to = static_cast<uint8_t*>(__cvta_shared_to_generic(shared));
  *reinterpret_cast<Word*>(to) = bytes == kBytes ? *static_cast<const Word*>(global) : Word{};
#pragma unroll 1
  for (int i = 0; i < bytes % kBytes; ++i) to[i] = static_cast<const uint8_t*>(global)[i];
#endif
}

/// Starts to copy 4 or 16 aligned bytes, or zeros if the source is not `valid`.
template <int kBytes = 16>
__forceinline__ void cp_async(void* shared, const void* global, bool valid = true) {
  cp_async_prefix<kBytes>(shared_address(shared), global, valid ? kBytes : 0);
}

/// Makes a group of the copies that this thread has started.
__forceinline__ void cp_async_commit() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

/// Waits until at most `kPending` of this thread's groups are unfinished.
template <int kPending>
__forceinline__ void cp_async_wait() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
#endif
}

/// Addresses and size are multiples of 16. What is read once should leave the L2 cache first.
template <bool kIsReadOnce = false>
__forceinline__ void tma_load(uint32_t shared, const void* global, int bytes, Mbarrier done) {
  // As `createpolicy` gives them for evict_first and evict_normal.
  constexpr uint64_t kPolicy = kIsReadOnce ? 0x12f0000000000000 : 0x1000000000000000;
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1], %2, [%3], %4;" ::"r"(shared),
      "l"(global), "r"(bytes), "r"(done.address), "l"(kPolicy)
      : "memory");
}

/// Copies the box at (x, y, z) of a tensor map, with zeros for what lies outside the tensor.
__forceinline__ void tma_load_3d(uint32_t shared, const void* map, int x, int y, int z,
                                 Mbarrier done) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3, %4}], [%5];" ::"r"(shared),
      "l"(map), "r"(x), "r"(y), "r"(z), "r"(done.address)
      : "memory");
}

/// Starts a line on its way to the L2 cache. All writes go through that cache, so this may come
/// before `await_inputs`.
__forceinline__ void prefetch_line(const void* global) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(global));
}

/// A load from the L2 cache that leaves nothing stale in L1. So it may come before `await_inputs`,
/// if what it gives is only a guess.
__forceinline__ int peek(const int* global) {
  int value;
  asm volatile("ld.global.cg.s32 %0, [%1];" : "=r"(value) : "l"(global));
  return value;
}

/// As `prefetch_line`. Address and size are multiples of 16.
__forceinline__ void tma_prefetch(const void* global, int bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(global), "r"(bytes));
}

}  // namespace brazen::cuda
