#pragma once

// How a block goes through its steps, copying later ones into stages of shared memory meanwhile.

#include "cuda/kernels/fast/products.cuh"

namespace brazen::cuda {

/// With two stages the whole block keeps in step. With three it is two warpgroups that take turns
/// at the tensor cores, so that one's softmax runs beside the other's products. The second is then
/// half a step behind, and copies one step further ahead to make up for it.
///
/// `copy(stage)` starts this thread's share of the next step's copies, if there is such a step.
template <class Unit, int kStages, class Copy>
class Stepper {
 public:
  /// Earlier copies arrive with the first step's.
  __forceinline__ explicit Stepper(Copy copy)
      : copy_(copy), lag_(kTakesTurns ? warp_in_block() / 4 : 0) {
    copy_next();
    if (lag_ == 0) return;
    copy_next();
    cp_async_wait<1>();
    Unit::fence_copies();
    pass_turn();
  }

  /// Moves on to the next step, and starts its products.
  template <class Multiply>
  __forceinline__ void take(Multiply multiply) {
    stage_ = after(stage_);
    cp_async_wait<0>();
    Unit::fence_copies();
    await_turn();
    // Whichever runs in the background starts first.
    if constexpr (!Unit::kRunsBehind) copy_next();
    multiply();
    pass_turn();
    if constexpr (Unit::kRunsBehind) copy_next();
  }

  int stage() const { return stage_; }

  /// Takes up the last turn that was passed.
  __forceinline__ void finish() const {
    if (kTakesTurns && lag_ == 0) await_turn();
  }

 private:
  static constexpr bool kTakesTurns = kStages == 3;

  static int after(int stage) { return stage == kStages - 1 ? 0 : stage + 1; }

  __forceinline__ void copy_next() {
    copy_(filled_);
    cp_async_commit();
    filled_ = after(filled_);
  }

  // Barrier 0 is __syncthreads's, and the next two are the turns.
  __forceinline__ void await_turn() const {
    if constexpr (kTakesTurns) {
      bar_sync<256>(1 + lag_);
    } else {
      __syncthreads();
    }
  }
  __forceinline__ void pass_turn() const {
    if constexpr (kTakesTurns) bar_arrive<256>(2 - lag_);
  }

  Copy copy_;
  const int lag_;
  int stage_ = kStages - 1, filled_ = 0;
};

template <class Tiles, class Copy>
__forceinline__ auto start_steps(Copy copy) {
  return Stepper<typename Tiles::Unit, Tiles::kStages, Copy>(copy);
}

}  // namespace brazen::cuda
