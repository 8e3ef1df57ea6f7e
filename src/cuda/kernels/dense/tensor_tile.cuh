#pragma once

// A tile of a product on the tensor cores, for the half types from sm_80 on. See fetch.cuh.

#include "cuda/kernels/dense/fetch.cuh"
#include "cuda/kernels/tensor_core.cuh"

namespace brazen::cuda {

/// Emits the two fragments of sums that make up the 16 by 16 tile at (row, column). Neighbouring
/// lanes trade pairs, so that each has a whole run.
template <class Emit>
__forceinline__ void emit_fragments(const float* left, const float* right, int row, int column,
                                    Emit emit) {
  const int lane = threadIdx.x % kWarp;
  const bool odd = lane % 2;
#pragma unroll
  for (int i = 0; i < 4; i += 2) {
    const float x = shuffle_xor(odd ? left[i] : right[i], 1);
    const float y = shuffle_xor(odd ? left[i + 1] : right[i + 1], 1);
    emit(row + lane / 4 + 4 * i, column + (lane & 1) * 8 + (lane & 2) * 2,
         Run<float>{odd ? x : left[i], odd ? y : left[i + 1], odd ? right[i] : x,
                    odd ? right[i + 1] : y});
  }
}

/// Copies a factor's steps into shared memory as they lie, and reads fragments from there.
template <class F, int kLines, int kDepth, int kThreads, class Lines>
class Copier : Fetcher<F, kLines, kDepth, kThreads, Lines> {
  using Base = Fetcher<F, kLines, kDepth, kThreads, Lines>;
  using T = typename F::Element;

 public:
  using Base::Base;
  static constexpr int kSize = staged_halves(kLines, kDepth, F::kDenseInDepth);

  __forceinline__ void copy(const DepthStep& step, T* stage) const {
    const auto place = [&](int slot) { return stage + at(Base::line(slot), Base::depth(slot)); };
    if (this->is_regular(step)) {
      this->for_each_source(step, [&](int slot, const T* source, bool is_present) {
        copy_async(place(slot), source, is_present);
      });
    } else {
      this->for_each_chunk(step,
                           [&](int slot, const auto& chunk) { store_pack(place(slot), chunk); });
    }
  }

  /// Sixteen lines by sixteen of the depth, in the order in which `mma` takes a.
  static __forceinline__ void read(uint32_t (&tiles)[4], const T* stage, int line, int depth) {
    const int lane = threadIdx.x % kWarp;
    const int own =
        F::kDenseInDepth ? at(lane % 16, lane / 16 * 8) : at(lane & 8, lane / 16 * 8 + lane % 8);
    load_tiles<!F::kDenseInDepth>(tiles, shared_address(stage) + 2 * (own + at(line, depth)));
  }

 private:
  static int at(int line, int depth) {
    return F::kDenseInDepth ? line * (kDepth + 8) + depth : depth * (kLines + 8) + line;
  }
};

/// The warps form a grid of kDown by kAcross. The stages are in dynamic shared memory.
template <class A, class B, int kTileRows, int kTileColumns, int kDepth, int kDown, int kAcross,
          int kStages>
struct TensorTile {
  using Left = typename A::Element;
  using Right = Left;
  using Sum = float;
  static constexpr int kRows = kTileRows, kColumns = kTileColumns;
  static constexpr int kThreads = kDown * kAcross * kWarp;
  static constexpr int kWarpRows = kRows / kDown, kWarpColumns = kColumns / kAcross;
  static constexpr int kLeastBlocks = (kWarpRows * kWarpColumns > 2048 ? 256 : 384) / kThreads;
  using Sums = float[kWarpRows / 16][kWarpColumns / 8][4];

  template <bool kScaled = false, class Rows, class Columns, class Depth, class Emit>
  static __forceinline__ void run(const Operands& operands, Rows rows, Columns columns, Depth depth,
                                  Emit emit) {
    extern __shared__ uint4 stages[];
    __shared__ float scales[kStages];
    const Copier<A, kRows, kDepth, kThreads, Rows> a(rows, operands.factors[0].strides[1]);
    const Copier<B, kColumns, kDepth, kThreads, Columns> b(columns, operands.factors[1].strides[1]);
    const auto staged = [&](int stage) {
      return reinterpret_cast<Left*>(stages) + stage * (a.kSize + b.kSize);
    };
    Sums sums = {};
    // The first rounds only fetch.
    int filled = 0, filling = 0;
    for (int lead = 0; lead < kStages - 1 || filled > 0;) {
      await_copies<kStages - 2>();
      __syncthreads();
      if (const DepthStep step = depth.next(kDepth); step.length > 0) {
        a.copy(step, staged(filling));
        b.copy(step, staged(filling) + a.kSize);
        if (kScaled && threadIdx.x == 0) scales[filling] = step.scale;
        ++filled;
      }
      commit_copies();
      filling = filling + 1 == kStages ? 0 : filling + 1;
      if (lead < kStages - 1) {
        ++lead;
        continue;
      }
      // The stage that is filled next is the oldest.
      if constexpr (kScaled) {
        Sums terms = {};
        add_products(terms, a, b, staged(filling));
#pragma unroll
        for (int i = 0; i < sizeof(Sums) / sizeof(float); ++i) {
          (&sums[0][0][0])[i] += scales[filling] * (&terms[0][0][0])[i];
        }
      } else {
        add_products(sums, a, b, staged(filling));
      }
      --filled;
    }
#pragma unroll
    for (int i = 0; i < kWarpRows / 16; ++i) {
#pragma unroll
      for (int j = 0; j < kWarpColumns / 8; j += 2) {
        emit_fragments(sums[i][j], sums[i][j + 1], row() + 16 * i, column() + 8 * j, emit);
      }
    }
  }

 private:
  static int row() { return threadIdx.x / kWarp / kAcross * kWarpRows; }
  static int column() { return threadIdx.x / kWarp % kAcross * kWarpColumns; }

  template <class First, class Second>
  static __forceinline__ void add_products(Sums& sums, const First& a, const Second& b,
                                           const Left* stage) {
#pragma unroll
    for (int k = 0; k < kDepth; k += 16) {
      uint32_t left[kWarpRows / 16][4];
#pragma unroll
      for (int i = 0; i < kWarpRows / 16; ++i) a.read(left[i], stage, row() + 16 * i, k);
#pragma unroll
      for (int j = 0; j < kWarpColumns / 8; j += 2) {
        uint32_t right[4];
        b.read(right, stage + a.kSize, column() + 8 * j, k);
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
