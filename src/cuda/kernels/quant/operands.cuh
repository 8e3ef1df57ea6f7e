#pragma once

// Decodes a step's weights into the left operands of matrix instructions. Each warp has 16 of the
// tile's columns as its rows.

#include "cuda/kernels/quant/arrange.cuh"
#include "cuda/kernels/quant/formats/formats.cuh"
#include "cuda/kernels/quant/weight_ring.cuh"

namespace brazen::cuda {

/// For each 16 of a panel's k, the left operand of one instruction.
using PanelOperands = uint32_t[4][4];

/// For x @ W^T. A lane's rows are columns of the output, and its runs go straight to registers.
template <class D, class T>
class RowOperands {
 public:
  using Ring = WeightRing<D, true>;
  RowOperands(const Tile&, uint8_t*) {}

  void fetch(const Ring& ring, int step, int slot) {
#pragma unroll
    for (int i = 0; i < 4; ++i)
      runs_[i / 2][i % 2] =
          DecodedChunk<D>(ring.fetch(step, slot, i / 2, run_of_lane<D>(threadIdx.x % 4, i % 2)));
  }
  void share() const {}
  void get(int panel, PanelOperands& operands) const {
#pragma unroll
    for (int i = 0; i < 16; ++i)
      operands[i / 4][i % 4] = runs_[i % 2][panel / 2].template pair<T>(panel % 2 * 8 + i / 2);
  }
  /// The column of the tile that this lane's first (0) or second (1) row of the sums is.
  static int column_of(int which) { return threadIdx.x / 4 + which * Ring::kApart; }

 private:
  DecodedChunk<D> runs_[2][2];
};

/// For x @ W. A lane's runs lie across the columns, so they are transposed through shared memory.
template <class D, class T>
class ColumnOperands {
 public:
  using Ring = WeightRing<D, false>;
  ColumnOperands(const Tile& tile, uint8_t* memory)
      : memory_(memory),
        run_(static_cast<unsigned>(tile.column) % D::kGroup / kChunk + threadIdx.x % 4) {}

  void fetch(const Ring& ring, int step, int slot) {
#pragma unroll
    for (int which = 0; which < 2; ++which)
      runs_[which] = DecodedChunk<D>(ring.fetch(step, slot, which, run_));
  }
  /// The first halves of the four runs come before the second halves, which avoids bank conflicts.
  void share() const {
    Pack<uint32_t, 4> pieces[2][4];
#pragma unroll
    for (int i = 0; i < 32; ++i)
      pieces[i / 16][i / 4 % 4][i % 4] = runs_[i / 16].template pair<T>(i % 16);
    __syncthreads();
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      uint8_t* const row = memory_ + (threadIdx.x / 4 + i / 4 * Ring::kApart) * kTileRowBytes;
      store_pack(
          reinterpret_cast<uint32_t*>(row + 32 * (threadIdx.x % 4) + i % 2 * 16 + i % 4 / 2 * 128),
          pieces[i / 4][i % 4]);
    }
    __syncthreads();
  }
  void get(int panel, PanelOperands& operands) const {
    const int lane = threadIdx.x % kWarp, k = panel * kPanel + lane / 16 * 8 + lane % 8;
    const uint32_t start =
        shared_address(memory_) + k * kTileRowBytes + threadIdx.x / kWarp * 32 + lane / 8 % 2 * 16;
#pragma unroll
    for (int i = 0; i < 4; ++i) ldmatrix<true>(operands[i], start + 16 * i * kTileRowBytes);
  }
  static int column_of(int which) {
    const int warp = threadIdx.x / kWarp;
    return warp % 4 * kChunk + D::position(warp / 4 * 16 + which * 8 + threadIdx.x % kWarp / 4);
  }

 private:
  uint8_t* memory_;
  unsigned run_;
  DecodedChunk<D> runs_[2];
};

}  // namespace brazen::cuda
