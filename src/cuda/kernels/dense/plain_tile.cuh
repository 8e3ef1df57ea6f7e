#pragma once

// A tile of a product by ordinary multiply-adds, for any dtype and any GPU. See fetch.cuh.

#include "cuda/kernels/dense/fetch.cuh"

namespace brazen::cuda {

/// Carries a factor's next step through registers, and widens it into shared memory.
template <class F, int kLines, int kDepth, int kThreads, class Lines>
class Stager : Fetcher<F, kLines, kDepth, kThreads, Lines> {
  using Base = Fetcher<F, kLines, kDepth, kThreads, Lines>;
  using Chunk = typename Base::Chunk;
  using Sum = Wide<typename F::Element>;

 public:
  using Base::Base;

  __forceinline__ void load(const DepthStep& step) {
    if (!this->is_regular(step)) return;
    this->for_each_source(step, [&](int slot, const auto* source, bool is_present) {
      chunks_[slot] = is_present ? *reinterpret_cast<const uint4*>(source) : uint4{};
    });
  }

  template <bool kScaled>
  __forceinline__ void store(const DepthStep& step, Sum (&staged)[kDepth][kLines + kRun]) const {
    const auto put = [&](int slot, const Chunk& chunk) {
      Pack<Sum, Base::kChunk> wide;
#pragma unroll
      for (int i = 0; i < Base::kChunk; ++i) {
        wide[i] = kScaled ? widen(chunk[i]) * Sum(step.scale) : widen(chunk[i]);
        if (F::kDenseInDepth) staged[Base::depth(slot) + i][Base::line(slot)] = wide[i];
      }
      if (!F::kDenseInDepth) store_pack(&staged[Base::depth(slot)][Base::line(slot)], wide);
    };
    if (!this->is_regular(step)) return this->for_each_chunk(step, put);
#pragma unroll
    for (int slot = 0; slot < Base::kSlots; ++slot) {
      if (Base::has(slot)) put(slot, bit_cast<Chunk>(chunks_[slot]));
    }
  }

 private:
  uint4 chunks_[Base::kSlots];
};

/// The threads form a grid of kDown by kAcross. Each has runs of rows and of columns that are
/// spread over the tile, so that a warp reads neighbouring addresses.
template <class A, class B, int kTileRows, int kTileColumns, int kDepth, int kDown, int kAcross>
struct PlainTile {
  using Left = typename A::Element;
  using Right = typename B::Element;
  using Sum = Wide<Left>;
  static constexpr int kRows = kTileRows, kColumns = kTileColumns, kThreads = kDown * kAcross;
  /// Left to itself, the compiler takes so many registers that few warps fit.
  static constexpr int kLeastBlocks = 512 / kThreads;
  static constexpr int kRowRuns = kRows / kDown / kRun, kColumnRuns = kColumns / kAcross / kRun;

  template <bool kScaled = false, class Rows, class Columns, class Depth, class Emit>
  static __forceinline__ void run(const Operands& operands, Rows rows, Columns columns, Depth depth,
                                  Emit emit) {
    __shared__ alignas(16) Sum staged_a[kDepth][kRows + kRun];
    __shared__ alignas(16) Sum staged_b[kDepth][kColumns + kRun];
    Stager<A, kRows, kDepth, kThreads, Rows> a(rows, operands.factors[0].strides[1]);
    Stager<B, kColumns, kDepth, kThreads, Columns> b(columns, operands.factors[1].strides[1]);
    const auto row = [](int run) -> int { return (run * kDown + threadIdx.x / kAcross) * kRun; };
    const auto column = [](int run) -> int {
      return (run * kAcross + threadIdx.x % kAcross) * kRun;
    };
    Run<Sum> sums[kRowRuns * kRun][kColumnRuns] = {};

    DepthStep step = depth.next(kDepth);
    a.load(step);
    b.load(step);
    while (step.length > 0) {
      a.template store<kScaled>(step, staged_a);
      b.template store<false>(step, staged_b);
      __syncthreads();
      step = depth.next(kDepth);
      a.load(step);
      b.load(step);
#pragma unroll 8
      for (int k = 0; k < kDepth; ++k) {
        Run<Sum> left[kRowRuns], right[kColumnRuns];
#pragma unroll
        for (int i = 0; i < kRowRuns; ++i) left[i] = load_pack<kRun>(&staged_a[k][row(i)]);
#pragma unroll
        for (int j = 0; j < kColumnRuns; ++j) right[j] = load_pack<kRun>(&staged_b[k][column(j)]);
#pragma unroll
        for (int i = 0; i < kRowRuns * kRun; ++i) {
#pragma unroll
          for (int j = 0; j < kColumnRuns * kRun; ++j) {
            Sum& sum = sums[i][j / kRun][j % kRun];
            sum = sum + left[i / kRun][i % kRun] * right[j / kRun][j % kRun];
          }
        }
      }
      __syncthreads();
    }
#pragma unroll
    for (int i = 0; i < kRowRuns * kRun; ++i) {
#pragma unroll
      for (int j = 0; j < kColumnRuns; ++j) emit(row(i / kRun) + i % kRun, column(j), sums[i][j]);
    }
  }
};

}  // namespace brazen::cuda
