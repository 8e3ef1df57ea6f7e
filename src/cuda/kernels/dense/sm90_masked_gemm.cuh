#pragma once

// The masked product of half types in blocks of 64, for sm_90a.
//
// What bounds it is the traffic from the L2 cache and from shared memory, so a tile is wide. A
// producer warp has TMA fetch the blocks that are needed, and each stage holds the tile's own
// blocks and then the one that they share. That one is always `wgmma`'s first operand, so if it is
// b the sums are transposed.

#include "cuda/kernels/dense/block_masks.cuh"
#include "cuda/kernels/dense/tensor_core_tile.cuh"
#include "cuda/kernels/pipeline/ring.cuh"

namespace brazen::cuda {

inline constexpr int kWarpgroup = 4 * kWarp;

/// Rounds 16 by 16 sums to T, and transposes them.
template <class T>
__forceinline__ void transpose_rounded(float (*sums)[4]) {
  float2 pairs[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const float* pair = sums[i % 2] + i / 2 * 2;
    pairs[i] = widen_pair<T>(movmatrix(narrow_pair<T>(pair[0], pair[1])));
  }
  memcpy(sums, pairs, sizeof(pairs));
}

/// A warpgroup has kEach of a tile's blocks. With one each, it sits out the steps that its own mask
/// turns off. With more, the blocks must all need the same steps, and their factors must be 1.
template <class Shared, class Own, int kShared, int kGroups, int kEach, int kStages, bool kScaled>
__global__ __launch_bounds__(kGroups* kWarpgroup + kWarp, 1) void sm90_masked_gemm(
    const __grid_constant__ Sm90MaskedGemmArgs args) {
  using T = typename Shared::Element;
  constexpr int kWidth = kGroups * kEach, kOwn = 1 - kShared;
  using Steps = LiveSteps<T, kSm90Block, kShared, kEach == 1 ? kWidth : 1>;
  __shared__ uint64_t barriers[2 * kStages];
  Ring ring(shared_address(barriers), kStages);
  ring.init(1, kGroups * kWarpgroup / kWarp);
  __syncthreads();
  const auto block = [&](int slot) {
    return shared_address(shared_memory()) + (ring.stage() * (kWidth + 1) + slot) * kSm90BlockBytes;
  };
  const MaskedTile<T, kSm90Block, kShared, kWidth> tile(args.masked, blockIdx.x);
  const int group = warp_in_block() / 4, first = group * kEach, thread = threadIdx.x % kWarpgroup;

  if (group == kGroups) {  // The producer.
    const Walk& batch = args.masked.problem.batch;
    const int64_t matrices[] = {batch.offset(tile.index(), args.map_steps[0]),
                                batch.offset(tile.index(), args.map_steps[1])};
    unsigned users = 0;
#pragma unroll
    for (int j = 0; j < kWidth; ++j) users |= unsigned{tile.block(j) >= 0} << j;
    Steps steps(args.masked, tile);
    for (KStep step; (step = steps.next(kSm90Block)).length > 0; ring.advance()) {
      const auto load = [&](int slot, int side, bool is_k_major, int position) {
        const int row = position * kSm90Block, k = step.begin;
        tma_load_3d(block(slot), args.maps[side], is_k_major ? k : row, is_k_major ? row : k,
                    matrices[side], ring.full());
      };
      if (kEach == 1) users = steps.users();
      ring.acquire();
      if (!elect_one()) continue;
      ring.full().arrive_expect_tx((1 + __popc(users)) * kSm90BlockBytes);
      load(kWidth, kShared, Shared::kIsKMajor, tile.line);
#pragma unroll
      for (int j = 0; j < kWidth; ++j) {
        if (users >> j & 1) load(j, kOwn, Own::kIsKMajor, tile.block(j));
      }
    }
    return;
  }

  // The consumers. The sums of blocks that the tile lacks come from stale memory, and are dropped.
#pragma unroll 1
  for (int j = first; j < first + kEach; ++j) tile.clear(j, thread, kWarpgroup);
  Steps steps(args.masked, tile, group);
  const bool has_blocks = tile.block(first) >= 0;
  Fragment<kEach * kSm90Block> sums = {};
  for (KStep step; (step = steps.next(kSm90Block)).length > 0; ring.advance()) {
    const bool is_needed = kEach == 1 ? steps.users() >> group & 1 : has_blocks;
    ring.wait();
    // While this warpgroup waits for its products, the others keep the tensor cores busy.
    if (is_needed) {
      add_step<kScaled>(sums, step.scale, [&](auto& to) {
        multiply_blocks<Shared, Own>(to, block(kWidth), block(first), [] {});
      });
    }
    ring.release();
  }
#pragma unroll
  for (int j = 0; j < kEach; ++j) {
    const int position = tile.block(first + j), own = thread / kWarp * 16;
    if (position < 0) break;
    const float factor = kScaled ? tile.out_factor(position) : 1;
    const Store<T> store = tile.store_at(position);
#pragma unroll
    for (int other = 0; other < kSm90Block; other += 16) {
      float (*square)[4] = sums + (j * kSm90Block + other) / 8;
#pragma unroll
      for (int i = 0; i < 8; ++i) square[i / 4][i % 4] *= factor;
      if (kShared == 1) transpose_rounded<T>(square);
      finish_square(square, kShared == 0 ? own : other, kShared == 0 ? other : own, store);
    }
  }
}

}  // namespace brazen::cuda
