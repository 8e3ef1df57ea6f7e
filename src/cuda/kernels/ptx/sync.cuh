#pragma once

// Instructions that order things: barriers, fences, and programmatic dependent launch (PDL).

#include <cstdint>

namespace brazen::cuda {

/// PDL: lets the next kernel start, for one that has much to do before its `await_inputs`.
__forceinline__ void admit_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// PDL: waits until the kernel before this one has finished, and so all earlier ones. Without
/// `Launch::overlaps` it does no harm. It first lets the next kernel start, so that a gemv can
/// prefetch its weights behind a whole chain of small kernels.
__forceinline__ void await_inputs() {
  admit_next_kernel();
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// As `await_inputs`, but the next kernel starts only after the wait. So it may at once read what
/// was written before this one, and it does not prefetch while an earlier one still needs memory.
__forceinline__ void await_inputs_first() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// A named barrier for some of the block's warps. Number 0 is `__syncthreads`'s.
template <int kThreads>
__forceinline__ void bar_sync(int number) {
  asm volatile("bar.sync %0, %1;" ::"r"(number), "n"(kThreads) : "memory");
}
template <int kThreads>
__forceinline__ void bar_arrive(int number) {
  asm volatile("bar.arrive %0, %1;" ::"r"(number), "n"(kThreads) : "memory");
}

/// `atomicInc`, which also releases this thread's writes and acquires those of earlier callers.
__forceinline__ uint32_t atomic_inc_acq_rel(uint32_t* counter, uint32_t last) {
  uint32_t old;
  asm volatile("atom.acq_rel.gpu.inc.u32 %0, [%1], %2;"
               : "=r"(old)
               : "l"(counter), "r"(last)
               : "memory");
  return old;
}

// The rest needs sm_90.

/// Lets TMA and `wgmma` see what this thread has written to shared memory.
__forceinline__ void fence_proxy_async() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

/// True in one lane, in a way that allows uniform instructions. The whole warp calls it.
__forceinline__ bool elect_one() {
  uint32_t elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }"
               : "=r"(elected));
  return elected != 0;
}

/// Eight bytes of shared memory. A phase ends when all its arrivals and expected bytes have come.
struct Mbarrier {
  /// The block must synchronize before anything else uses it.
  void init(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals));
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }
  void arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
  }
  void arrive_expect_tx(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)
                 : "memory");
  }
  /// Waits for the end of an even phase (0) or an odd one (1).
  void wait(int parity) const {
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

}  // namespace brazen::cuda
