#pragma once

// A tile of a product by sm_90a's `wgmma`, for the half types. See fetch.cuh.

#if __CUDA_ARCH__ == 900

#include "cuda/kernels/dense/hopper_blocks.cuh"

namespace brazen::cuda {

/// A factor's lines in a stage, as the copy engine would lay out their blocks.
template <class F>
struct SwizzledLayout {
  static int at(unsigned line, unsigned depth) {
    const unsigned row = F::kDenseInDepth ? line : line / kHopperBlock * kHopperBlock + depth;
    const unsigned column = F::kDenseInDepth ? depth : line % kHopperBlock;
    return row * kHopperBlock + (column ^ row % 8 * 8);
  }
};

/// A warpgroup has 64 rows. The stages are in dynamic shared memory.
template <class A, class B, int kTileRows, int kTileColumns, int kStages>
struct GroupTile {
  using Left = typename A::Element;
  using Sum = float;
  static constexpr int kRows = kTileRows, kColumns = kTileColumns, kDepth = kHopperBlock;
  static constexpr int kThreads = kRows / 16 * kWarp;
  static constexpr int kLeastBlocks = kColumns > 128 ? 1 : 2;

  template <class Rows, class Columns, class Depth, class Emit>
  static __forceinline__ void run(const Operands& operands, Rows rows, Columns columns, Depth depth,
                                  Emit emit) {
    const Fetcher<A, kRows, kDepth, kThreads, Rows> a(rows, operands.factors[0].strides[1]);
    const Fetcher<B, kColumns, kDepth, kThreads, Columns> b(columns,
                                                            operands.factors[1].strides[1]);
    const auto staged = [&](int stage, int line) {
      return stage_memory<Left>() + (stage * (kRows + kColumns) + line) * kDepth;
    };
    const int warp = shuffle_from<int>(threadIdx.x / kWarp, 0);
    float sums[kColumns / 8][4] = {};
    run_stages<kStages, kDepth>(
        depth,
        [&](const DepthStep& step, int stage) {
          copy_step<SwizzledLayout<A>>(a, step, staged(stage, 0));
          copy_step<SwizzledLayout<B>>(b, step, staged(stage, kRows));
        },
        [&](int stage, auto refill) {
          fence_proxy_async();  // `wgmma` reads shared memory as they do.
          __syncthreads();
          multiply_blocks<A, B>(sums, shared_address(staged(stage, warp / 4 * kHopperBlock)),
                                shared_address(staged(stage, kRows)), refill);
        });
#pragma unroll
    for (int j = 0; j < kColumns / 8; j += 2)
      emit_fragments(sums[j], sums[j + 1], 16 * warp, 8 * j, emit);
  }
};

}  // namespace brazen::cuda

#endif
