#pragma once

// In every pass, a block keeps tiles `a` while stages of tiles `b` go by. Tiles 0 are as wide as a
// key, and tiles 1 as a value. The scores are a0 b0^T, and their exponentials' cotangents a1 b1^T.
//
//             a0  a1   b0  b1   sums
//   forward   Q        K   V    O  += P V
//   dq        Q   dO   K   V    dQ += dS K
//   dkdv      K   V    Q   dO   dK += dS^T Q,  dV += P^T dO

#include "cuda/kernels/attention/block.cuh"
#include "cuda/kernels/pipeline/multistage.cuh"

namespace brazen::cuda {

/// In the order of their addresses. The stages may start `skipped` bytes later.
template <class Traits, bool kBackward = false>
struct SharedTiles {
  template <int kRows, int kWidth>
  using Tile = SharedTile<typename Traits::Element, Traits::kKind, kRows, kWidth>;

  int skipped = 0;
  Tile<Traits::kRows, Traits::kKeyWidth> a0{shared_memory()};
  Tile<Traits::kRows, Traits::kValueWidth> a1{a0[1].data};
  Tile<Traits::kStep, Traits::kKeyWidth> b0{a1[kBackward].data + skipped};
  Tile<Traits::kStep, Traits::kValueWidth> b1{b0[Traits::kStages].data};
};

/// With two stages the whole block keeps in step. With three, two warpgroups take turns at the
/// tensor cores, so that one's softmax runs beside the other's products (FlashAttention-3's
/// ping-pong). The second is half a step behind, and copies one step further ahead to make up.
///
///   warpgroup 0   [products 0][softmax 0 ][products 1][softmax 1 ]
///   warpgroup 1               [products 0][softmax 0 ][products 1]
template <class Traits, class Copy>
class Mainloop {
 public:
  /// `copy` is the pipeline's. Copies that were started earlier arrive with the first step's.
  __forceinline__ Mainloop(Traits, Copy copy) : copy_(copy) {
    pipeline_.fill(copy_);
    if (!kPingPong || lag_ == 0) return;
    pipeline_.fill(copy_);
    cp_async_wait<1>();
    fence_proxy_async();
    pass_turn();
  }

  /// After the last step, takes up the turn that it passed.
  __forceinline__ void finish() const {
    if (kPingPong && lag_ == 0) await_turn();
  }

  /// Moves on to the next stage, calls `multiply(stage)` to start its products, and gives it.
  __forceinline__ int step(auto multiply) {
    constexpr bool kIsAsync = Traits::kKind == kWgmma;
    const int stage = pipeline_.take(Traits::kStages - 1);
    if constexpr (kIsAsync) fence_proxy_async();
    await_turn();
    // Whichever runs in the background starts first.
    if constexpr (!kIsAsync) pipeline_.fill(copy_);
    multiply(stage);
    pass_turn();
    if constexpr (kIsAsync) pipeline_.fill(copy_);
    return stage;
  }

 private:
  static constexpr bool kPingPong = Traits::kStages == 3;

  __forceinline__ void await_turn() const {
    kPingPong ? bar_sync<Traits::kThreads>(1 + lag_) : __syncthreads();
  }
  __forceinline__ void pass_turn() const {
    if constexpr (kPingPong) bar_arrive<Traits::kThreads>(2 - lag_);
  }

  Copy copy_;
  Multistage<Traits::kStages> pipeline_;
  const int lag_ = kPingPong ? warp_in_block() / 4 : 0;
};

}  // namespace brazen::cuda
