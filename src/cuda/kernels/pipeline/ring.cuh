#pragma once

// A ring of stages in shared memory, which producer warps fill and consumer warps read, on sm_90.
//
//   producer: acquire(), start copies that arrive at full(), advance()
//                  ^ empty                          v full
//   consumer: wait(), read the stage, release(), advance()

#include "cuda/kernels/ptx/copy.cuh"
#include "cuda/kernels/threads.cuh"

namespace brazen::cuda {

/// One thread's place in the ring. A thread that both produces and consumes keeps two copies.
class Ring {
 public:
  static constexpr int kBarrierBytes = 16;  ///< Of each stage.

  Ring(uint32_t barriers, int stages) : barriers_(barriers), stages_(stages) {}

  /// The whole block calls this, and then synchronizes. `producers` counts the arrivals at `full`.
  void init(int producers, int consumer_warps) const {
    // A warp for each barrier, since the lanes of one would take turns.
    const int warp = warp_in_block();
    if (threadIdx.x % kWarp != 0) return;
#pragma unroll 1
    for (int i = warp; i < 2 * stages_; i += blockDim.x / kWarp)
      Mbarrier{barriers_ + 8 * i}.init(i % 2 == 0 ? producers : consumer_warps);
  }

  int stage() const { return stage_; }
  Mbarrier full() const { return {barriers_ + kBarrierBytes * stage_}; }
  Mbarrier empty() const { return {full().address + 8}; }

  void acquire() const { empty().wait(parity_ ^ 1); }
  void wait() const { full().wait(parity_); }
  /// The whole warp calls it.
  void release() const {
    __syncwarp();
    if (threadIdx.x % kWarp == 0) empty().arrive();
  }
  void advance() {
    if (++stage_ == stages_) stage_ = 0, parity_ ^= 1;
  }

 private:
  uint32_t barriers_;
  int stages_, stage_ = 0, parity_ = 0;
};

}  // namespace brazen::cuda
