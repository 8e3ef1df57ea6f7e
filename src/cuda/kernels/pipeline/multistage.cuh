#pragma once

// Stages of shared memory that their readers fill for themselves, some steps ahead, by `cp_async`:
//
//   pipeline.prime(copy);
//   for (each step) {
//     const int stage = pipeline.take();
//     __syncthreads();      // Everyone's copies have landed, and the stage before is free.
//     pipeline.fill(copy);
//     ... read the stage ...
//   }
//
// `copy(stage)` starts this thread's share of the next step, or does nothing after the last.

#include "cuda/kernels/ptx/copy.cuh"

namespace brazen::cuda {

template <int kMostStages>
class Multistage {
 public:
  explicit Multistage(int stages = kMostStages) : stages_(stages), taken_(stages - 1) {}

  /// Fills all but `spare` stages. With none spare, a stage is filled again after it has been read.
  __forceinline__ void prime(auto&& copy, int spare = 1) {
#pragma unroll 1
    for (int stage = spare; stage < stages_; ++stage) fill(copy);
  }

  __forceinline__ void fill(auto&& copy) {
    copy(filled_);
    cp_async_commit();
    filled_ = after(filled_);
  }

  /// Waits for this thread's copies to the next stage, and gives its number.
  __forceinline__ int take(int spare = 1) {
    wait<kMostStages - 1>(stages_ - 1 - spare);
    return taken_ = after(taken_);
  }

 private:
  /// The instruction takes only a constant.
  template <int kMost>
  static __forceinline__ void wait(int pending) {
    if (kMost == 0 || pending == kMost) return cp_async_wait<kMost>();
    if constexpr (kMost > 0) wait<kMost - 1>(pending);
  }
  int after(int stage) const { return stage + 1 == stages_ ? 0 : stage + 1; }

  int stages_, taken_, filled_ = 0;
};

}  // namespace brazen::cuda
