#pragma once

// The masked product of half types in blocks of 64, for sm_90a.
//
// What bounds it is the traffic from the second-level cache and from shared memory, so a tile is
// wide. One warp has the copy engine fetch the blocks that are needed.
// The shared side is always `wgmma`'s first operand, so if that is b the sums are transposed.

#include "cuda/kernels/dense/hopper_blocks.cuh"
#include "cuda/kernels/dense/live_blocks.cuh"

namespace brazen::cuda {

/// A warpgroup has kEach of a tile's blocks. With one each, it sits out the steps that its own mask
/// turns off. With more, the blocks must all need the same steps, and their factors must be 1.
template <class Shared, class Own, int kShared, int kGroups, int kEach, int kStages, bool kScaled>
class MaskedPipeline {
  static constexpr int kWidth = kGroups * kEach;
  using T = typename Shared::Element;
  using Tile = MaskedTile<T, kHopperBlock, kShared, kWidth>;
  using Depth = LiveDepth<T, kHopperBlock, kShared, kEach == 1 ? kWidth : 1>;
  using Sums = float[kEach * kHopperBlock / 8][4];

 public:
  static constexpr int kFetchingGroup = kGroups, kGroupThreads = 4 * kWarp;
  static constexpr int kThreads = kGroups * kGroupThreads + kWarp;

  __forceinline__ MaskedPipeline(const HopperMaskedArgs& args)
      : maps_(args.maps), args_(args.masked) {
    __shared__ uint64_t barriers[2 * kStages];
    memory_ = shared_address(stage_memory<T>());
    barriers_ = shared_address(barriers);
    if (threadIdx.x < kStages) {
      stage_ = threadIdx.x;
      full().init(1);
      empty().init(kGroups * kGroupThreads / kWarp);
    }
    stage_ = 0;
    __syncthreads();
  }

  __forceinline__ void fetch(int64_t number) {
    const Tile tile(args_, number);
    const auto matrix = [&](int side) -> int {
      return args_.operands.batch.offset(tile.index(), args_.operands.factors[side].steps);
    };
    const int shared_matrix = matrix(kShared), own_matrix = matrix(1 - kShared);
    unsigned users = 0;
#pragma unroll
    for (int j = 0; j < kWidth; ++j) users |= unsigned{tile.block(j) >= 0} << j;
    Depth depth(args_, tile);
    for (DepthStep step; (step = depth.next(kHopperBlock)).length > 0; advance()) {
      if (kEach == 1) users = depth.users();
      empty().wait(parity_ ^ 1);
      if (!elect_one()) continue;
      full().arrive_expect_tx((1 + __popc(users)) * kHopperBlockBytes);
      fetch_block<Shared>(block(kWidth), maps_[kShared], tile.line * kHopperBlock, step.begin,
                          shared_matrix, full());
#pragma unroll
      for (int j = 0; j < kWidth; ++j) {
        if ((users >> j & 1) == 0) continue;
        fetch_block<Own>(block(j), maps_[1 - kShared], tile.block(j) * kHopperBlock, step.begin,
                         own_matrix, full());
      }
    }
  }

  /// The sums of blocks that the tile lacks come from stale memory, and are dropped.
  __forceinline__ void multiply(int64_t number, int group) {
    const Tile tile(args_, number);
    const int first = group * kEach, thread = threadIdx.x % kGroupThreads;
#pragma unroll 1
    for (int j = first; j < first + kEach; ++j) tile.clear(j, thread, kGroupThreads);
    Depth depth(args_, tile, group);
    const bool has_blocks = tile.block(first) >= 0;
    Sums sums = {};
    for (DepthStep step; (step = depth.next(kHopperBlock)).length > 0; advance()) {
      const bool is_needed = kEach == 1 ? depth.users() >> group & 1 : has_blocks;
      full().wait(parity_);
      if (is_needed) add_step(sums, first, step.scale);
      __syncwarp();
      if (thread % kWarp == 0) empty().arrive();
    }
#pragma unroll
    for (int j = 0; j < kEach; ++j) {
      if (const int position = tile.block(first + j); position >= 0) {
        store(tile, position, sums + j * kHopperBlock / 8, thread / kWarp * 16);
      }
    }
  }

 private:
  /// While this warpgroup waits, the others keep the tensor cores busy.
  __forceinline__ void add_step(Sums& sums, int first, float scale) const {
    if constexpr (kScaled) {
      Sums terms = {};
      multiply_blocks<Shared, Own>(terms, block(kWidth), block(first), [] {});
#pragma unroll
      for (int i = 0; i < 32 * kEach; ++i) sums[i / 4][i % 4] += scale * terms[i / 4][i % 4];
    } else {
      multiply_blocks<Shared, Own>(sums, block(kWidth), block(first), [] {});
    }
  }

  /// Stores a warp's sixteen lines, from `line` on, of one block.
  static __forceinline__ void store(const Tile& tile, int position, float (*sums)[4], int line) {
    const float factor = kScaled ? tile.out_factor(position) : 1;
    const auto place = tile.place_of(position);
#pragma unroll
    for (int i = 0; i < 32; ++i) sums[i / 4][i % 4] *= factor;
#pragma unroll
    for (int i = 0; i < kHopperBlock / 8; i += 2) {
      if (kShared == 1) transpose_rounded<T>(sums[i], sums[i + 1]);
      emit_fragments(sums[i], sums[i + 1], kShared == 0 ? line : 8 * i, kShared == 0 ? 8 * i : line,
                     place);
    }
  }

  /// A stage has the tile's own blocks, and then the one that they share.
  uint32_t block(int slot) const {
    return memory_ + (stage_ * (kWidth + 1) + slot) * kHopperBlockBytes;
  }
  Mbarrier full() const { return {barriers_ + 16 * stage_}; }
  Mbarrier empty() const { return {full().address + 8}; }
  void advance() {
    if (++stage_ == kStages) stage_ = 0, parity_ ^= 1;
  }

  const TensorMap* maps_;
  const MaskedArgs& args_;
  uint32_t memory_, barriers_;
  int stage_ = 0, parity_ = 0;
};

template <class Pipeline>
__global__ __launch_bounds__(Pipeline::kThreads, 1) void masked_product_on_hopper(
    const __grid_constant__ HopperMaskedArgs args) {
  Pipeline pipeline(args);
  // The shuffle tells the compiler that a warp agrees on it.
  const int group = shuffle_from<int>(threadIdx.x / Pipeline::kGroupThreads, 0);
  if (group == Pipeline::kFetchingGroup) {
    pipeline.fetch(blockIdx.x);
  } else {
    pipeline.multiply(blockIdx.x, group);
  }
}

}  // namespace brazen::cuda
