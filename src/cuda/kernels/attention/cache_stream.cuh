#pragma once

// How a warp of `flash_decoding` gets its steps of keys and values into its own shared memory. Each
// way is a template over the warp's traits, with these members:
//
//   kBytes               The shared memory that it takes.
//   prefetch(position)   Starts a position on its way to the L2 cache.
//   start()              Waits for the first step, and for any copies that were started earlier.
//   keys(), values()     The step's tiles. Each is called once in a step, in that order.
//   advance()            Ends the step.
//
// A Cache has such a Stream. For `flash_attention` it has `keys(block)` and `values(block,
// column)`, which work as a HeadRows does. packed_decoding.cuh has the Cache that is quantized.

#include "cuda/kernels/attention/mainloop.cuh"

namespace brazen::cuda {

/// A warp's steps start at `first`, `first + stride` and so on, and stop at `end`.
struct KeySteps {
  int first, stride, end;
};

/// Copies to two stages. With kKeysHoldValues the values are the keys' first columns, as in latent
/// attention, and are not read again.
template <bool kKeysHoldValues>
struct PlainCache {
  static auto keys(const auto& block) { return block.keys(); }
  static auto values(const auto& block, int column) { return block.values(column); }

  template <class Traits>
  class Stream {
    using Tiles = SharedTiles<Traits>;

   public:
    static constexpr int kBytes =
        2 * (decltype(Tiles::b0)::kBytes + (kKeysHoldValues ? 0 : decltype(Tiles::b1)::kBytes));

    __forceinline__ Stream(const Block<Traits>& block, KeySteps steps, int warp)
        : tiles_{warp * kBytes},
          keys_(block.keys()),
          values_(block.values(blockIdx.y * Traits::kValueWidth)),
          next_(steps) {}

    __forceinline__ void prefetch(int position) const {
      keys_.template prefetch<Traits::kKeyWidth>(position);
      if constexpr (!kKeysHoldValues) values_.template prefetch<Traits::kValueWidth>(position);
    }

    __forceinline__ void start() {
      pipeline_.prime([&](int stage) { copy(stage); }, 0);
      stage_ = pipeline_.take(0);
    }

    auto keys() const { return tiles_.b0[stage_]; }
    auto values() const {
      if constexpr (kKeysHoldValues) {
        return keys().slice();
      } else {
        return tiles_.b1[stage_];
      }
    }

    __forceinline__ void advance() {
      __syncwarp();
      pipeline_.fill([&](int stage) { copy(stage); });
      stage_ = pipeline_.take(0);
      __syncwarp();
    }

   private:
    __forceinline__ void copy(int stage) {
      if (next_.first >= next_.end) return;
      keys_.load(tiles_.b0[stage], next_.first, next_.end);
      if constexpr (!kKeysHoldValues) values_.load(tiles_.b1[stage], next_.first, next_.end);
      next_.first += next_.stride;
    }

    const Tiles tiles_;
    const typename Block<Traits>::Rows keys_, values_;
    KeySteps next_;
    Multistage<2> pipeline_;
    int stage_;
  };
};

}  // namespace brazen::cuda
