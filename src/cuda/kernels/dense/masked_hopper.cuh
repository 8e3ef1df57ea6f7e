#pragma once

// The masked product of half types in blocks of 64, for sm_90a.
//
// What bounds it is the traffic from the second-level cache, so a tile is wide. One warp has the
// copy engine fetch the blocks that are needed, and runs ahead into the next tile. Each block of
// the output has a warpgroup, which sits out the steps that its own masks turn off.

#include "cuda/kernels/dense/live_blocks.cuh"
#include "cuda/kernels/dense/tensor_tile.cuh"
#include "cuda/kernels/quant/hopper.cuh"

namespace brazen::cuda {

/// Starts to copy a block of a factor, with zeros for what lies outside it.
template <class F>
__forceinline__ void fetch_block(uint32_t to, const TensorMap& map, int line, int depth, int matrix,
                                 PhaseBarrier done) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3, %4}], [%5];" ::"r"(to),
      "l"(&map), "r"(F::kDenseInDepth ? depth : line), "r"(F::kDenseInDepth ? line : depth),
      "r"(matrix), "r"(done.address)
      : "memory");
}

/// Describes sixteen of a block's depth, from `k` on.
template <class F>
__forceinline__ uint64_t describe_block(uint32_t block, int k) {
  return swizzled_rows((block + k * (F::kDenseInDepth ? 2 : 2 * kHopperBlock)) / 16);
}

using BlockSums = float[kHopperBlock / 8][4];

/// sums += a b, for two blocks in shared memory. The whole warpgroup calls it.
template <class A, class B>
__forceinline__ void multiply_blocks(BlockSums& sums, uint32_t a, uint32_t b) {
#define BRAZEN_MULTIPLY(type)                                                                   \
  asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32." type "." type " {" BRAZEN_NAMES_32 \
               "}, %32, %33, 1, 1, 1, %34, %35;"                                                \
               : BRAZEN_SUMS_32(0)                                                              \
               : "l"(describe_block<A>(a, k)), "l"(describe_block<B>(b, k)),                    \
                 "n"(int{!A::kDenseInDepth}), "n"(int{!B::kDenseInDepth}))
  // Naming the sums keeps the compiler from moving their other uses past the fence and the wait.
  asm volatile("" : BRAZEN_SUMS_32(0));
  fence_for_wgmma();
#pragma unroll
  for (int k = 0; k < kHopperBlock; k += 16) {
    if constexpr (kIs<typename A::Element, Half>) {
      BRAZEN_MULTIPLY("f16");
    } else {
      BRAZEN_MULTIPLY("bf16");
    }
  }
#undef BRAZEN_MULTIPLY
  commit_wgmma();
  await_wgmma<0>();  // Meanwhile the other warpgroups keep the tensor cores busy.
  asm volatile("" : BRAZEN_SUMS_32(0));
}

template <class A, class B, int kShared, int kWidth, int kStages, bool kScaled>
class MaskedPipeline {
  using T = typename A::Element;
  using Tile = MaskedTile<T, kHopperBlock, kShared, kWidth>;
  using Depth = LiveDepth<T, kHopperBlock, kShared, kWidth>;

 public:
  static constexpr int kGroupThreads = 4 * kWarp;

  MaskedPipeline(const HopperMaskedArgs& args, uint32_t memory, uint32_t barriers)
      : maps_(args.maps),
        args_(args.masked),
        memory_((memory + kSwizzleBytes - 1) / kSwizzleBytes * kSwizzleBytes),
        barriers_(barriers) {
    if (threadIdx.x < kStages) {
      stage_ = threadIdx.x;
      full().prepare(1);
      empty().prepare(kWidth * kGroupThreads / kWarp);
      fence_for_bulk_copies();
    }
    stage_ = 0;
    __syncthreads();
  }

  __forceinline__ void fetch(int64_t number) {
    const Tile tile(args_, number);
    const Operands& x = args_.operands;
    const int matrices[] = {static_cast<int>(x.batch.offset(tile.index(), x.factors[0].steps)),
                            static_cast<int>(x.batch.offset(tile.index(), x.factors[1].steps))};
    Depth depth(args_, tile);
    for (DepthStep step; (step = depth.next(kHopperBlock)).length > 0; advance()) {
      const unsigned users = depth.users();
      const auto fetch_from = [&](int side, int slot, int position) {
        (side == 0 ? fetch_block<A> : fetch_block<B>)(block(slot), maps_[side],
                                                      position * kHopperBlock, step.begin,
                                                      matrices[side], full());
      };
      empty().await(parity_ ^ 1);
      if (is_elected()) {
        full().arrive_expecting((1 + __popc(users)) * kHopperBlockBytes);
        fetch_from(kShared, kWidth, tile.line);
#pragma unroll
        for (int j = 0; j < kWidth; ++j) {
          if (users >> j & 1) fetch_from(1 - kShared, j, tile.block(j));
        }
      }
    }
  }

  /// The work of the warpgroup that has the tile's block j.
  __forceinline__ void multiply(int64_t number, int j) {
    const Tile tile(args_, number);
    const int thread = threadIdx.x % kGroupThreads;
    Depth depth(args_, tile, j);
    BlockSums sums = {};
    for (DepthStep step; (step = depth.next(kHopperBlock)).length > 0; advance()) {
      const bool is_needed = depth.users() >> j & 1;
      const uint32_t a = block(kShared == 0 ? kWidth : j), b = block(kShared == 0 ? j : kWidth);
      full().await(parity_);
      if (is_needed && kScaled) {
        BlockSums terms = {};
        multiply_blocks<A, B>(terms, a, b);
#pragma unroll
        for (int i = 0; i < 32; ++i) sums[i / 4][i % 4] += step.scale * terms[i / 4][i % 4];
      } else if (is_needed) {
        multiply_blocks<A, B>(sums, a, b);
      }
      __syncwarp();
      if (thread % kWarp == 0) empty().arrive();
    }
    tile.clear(j, thread, kGroupThreads);
    const int position = tile.block(j);
    if (position < 0) return;
    const float factor = kScaled ? tile.out_factor(position) : 1;
#pragma unroll
    for (int i = 0; i < kHopperBlock / 8; i += 2) {
      emit_fragments(sums[i], sums[i + 1], thread / kWarp * 16, 8 * i,
                     [&](int down, int across, const Run<float>& run) {
                       tile.store(position, down, across, run, factor);
                     });
    }
  }

 private:
  /// A stage has a block for each warpgroup, and then the one that they share.
  uint32_t block(int slot) const {
    return memory_ + (stage_ * (kWidth + 1) + slot) * kHopperBlockBytes;
  }
  PhaseBarrier full() const { return {barriers_ + 16 * stage_}; }
  PhaseBarrier empty() const { return {full().address + 8}; }
  void advance() {
    if (++stage_ == kStages) stage_ = 0, parity_ ^= 1;
  }

  const TensorMap* maps_;
  const MaskedArgs& args_;
  uint32_t memory_, barriers_;
  int stage_ = 0, parity_ = 0;
};

template <class A, class B, int kShared, int kWidth, int kStages, bool kScaled>
__global__ __launch_bounds__((4 * kWidth + 1) * kWarp, 1) void masked_product_on_hopper(
    const __grid_constant__ HopperMaskedArgs args) {
  extern __shared__ uint4 stages[];
  __shared__ uint64_t barriers[2 * kStages];
  MaskedPipeline<A, B, kShared, kWidth, kStages, kScaled> pipeline(args, shared_address(stages),
                                                                   shared_address(barriers));
  // The shuffle tells the compiler that a warp agrees on it.
  const int group = shuffle_from<int>(threadIdx.x / pipeline.kGroupThreads, 0);
  for (int64_t number = blockIdx.x; number < args.masked.tile_count; number += gridDim.x) {
    if (group == kWidth) {
      pipeline.fetch(number);
    } else {
      pipeline.multiply(number, group);
    }
  }
}

}  // namespace brazen::cuda
