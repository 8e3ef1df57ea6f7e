#pragma once

// A tile of a product on the tensor cores, for the half types from sm_80 on. See fetch.cuh.

#include "cuda/kernels/dense/stages.cuh"

namespace brazen::cuda {

/// A factor's lines in a stage, in rows as they lie in memory. A row's chunks are permuted, which
/// puts the rows of an 8 by 8 tile in different banks. Padding would do so too, but slows the
/// copies.
template <class F, int kLines, int kDepth>
struct PermutedLayout {
  static constexpr int kSize = kLines * kDepth, kWidth = F::kDenseInDepth ? kDepth : kLines;

  static int at(unsigned line, unsigned depth) {
    constexpr int kChunks = kWidth < 64 ? kWidth / 8 : 8;
    const unsigned row = F::kDenseInDepth ? line : depth, column = F::kDenseInDepth ? depth : line;
    return row * kWidth + (column ^ row % 8 / (8 / kChunks) * 8);
  }

  /// Sixteen lines by sixteen of the depth, in the order in which `mma` takes a.
  static __forceinline__ void read(uint32_t (&tiles)[4], const void* stage, int line, int depth) {
    const int lane = threadIdx.x % kWarp;
    const int own = F::kDenseInDepth
                        ? at(lane % 16, depth + lane / 16 * 8) + line * kWidth
                        : at(line + (lane & 8), lane / 16 * 8 + lane % 8) + depth * kWidth;
    ldmatrix<!F::kDenseInDepth>(tiles, shared_address(stage) + 2 * own);
  }
};

/// The warps form a grid of kDown by kAcross. The stages are in dynamic shared memory.
template <class A, class B, int kTileRows, int kTileColumns, int kDepth, int kDown, int kAcross,
          int kStages>
struct TensorTile {
  using Left = typename A::Element;
  using Sum = float;
  static constexpr int kRows = kTileRows, kColumns = kTileColumns;
  static constexpr int kThreads = kDown * kAcross * kWarp;
  static constexpr int kWarpRows = kRows / kDown, kWarpColumns = kColumns / kAcross;
  static constexpr int kLeastBlocks = (kWarpRows * kWarpColumns > 2048 ? 256 : 384) / kThreads;
  using Sums = float[kWarpRows / 16][kWarpColumns / 8][4];

  template <bool kScaled = false, class Rows, class Columns, class Depth, class Emit>
  static __forceinline__ void run(const Operands& operands, Rows rows, Columns columns, Depth depth,
                                  Emit emit) {
    __shared__ float scales[kStages];
    const Fetcher<A, kRows, kDepth, kThreads, Rows> a(rows, operands.factors[0].strides[1]);
    const Fetcher<B, kColumns, kDepth, kThreads, Columns> b(columns,
                                                            operands.factors[1].strides[1]);
    const auto staged = [](int stage) {
      return stage_memory<Left>() + stage * (First::kSize + Second::kSize);
    };
    Sums sums = {};
    run_stages<kStages, kDepth>(
        depth,
        [&](const DepthStep& step, int stage) {
          copy_step<First>(a, step, staged(stage));
          copy_step<Second>(b, step, staged(stage) + First::kSize);
          if (kScaled && threadIdx.x == 0) scales[stage] = step.scale;
        },
        [&](int stage, auto refill) {
          __syncthreads();
          refill();
          if constexpr (kScaled) {
            Sums terms = {};
            add_products(terms, staged(stage));
#pragma unroll
            for (int i = 0; i < sizeof(Sums) / sizeof(float); ++i) {
              (&sums[0][0][0])[i] += scales[stage] * (&terms[0][0][0])[i];
            }
          } else {
            add_products(sums, staged(stage));
          }
        });
#pragma unroll
    for (int i = 0; i < kWarpRows / 16; ++i) {
#pragma unroll
      for (int j = 0; j < kWarpColumns / 8; j += 2) {
        emit_fragments(sums[i][j], sums[i][j + 1], row() + 16 * i, column() + 8 * j, emit);
      }
    }
  }

 private:
  using First = PermutedLayout<A, kRows, kDepth>;
  using Second = PermutedLayout<B, kColumns, kDepth>;

  static int row() { return threadIdx.x / kWarp / kAcross * kWarpRows; }
  static int column() { return threadIdx.x / kWarp % kAcross * kWarpColumns; }

  static __forceinline__ void add_products(Sums& sums, const Left* stage) {
#pragma unroll
    for (int k = 0; k < kDepth; k += 16) {
      uint32_t left[kWarpRows / 16][4];
#pragma unroll
      for (int i = 0; i < kWarpRows / 16; ++i) First::read(left[i], stage, row() + 16 * i, k);
#pragma unroll
      for (int j = 0; j < kWarpColumns / 8; j += 2) {
        uint32_t right[4];
        Second::read(right, stage + First::kSize, column() + 8 * j, k);
#pragma unroll
        for (int i = 0; i < kWarpRows / 16; ++i) {
          mma<Left>(sums[i][j], left[i], right[0], right[2]);
          mma<Left>(sums[i][j + 1], left[i], right[1], right[3]);
        }
      }
    }
  }
};

}  // namespace brazen::cuda
