#pragma once

// Decodes a stage of weights into the MMA's left operands. Each warp has 16 of the tile's columns
// as its rows. After `fetch` the stage is free, and `decode` gives each of the step's panels.

#include "cuda/kernels/quant/formats/formats.cuh"
#include "cuda/kernels/quant/gemm/prologue.cuh"
#include "cuda/kernels/quant/gemm/weight_loader.cuh"

namespace brazen::cuda {

/// For each 16 of a panel's k, the left operand of one instruction.
using PanelFragments = uint32_t[4][4];

/// For x @ W^T. A lane's rows are columns of the output, and its chunks go straight to registers.
template <class D, class T, bool kTranspose>
class FragmentDecoder {
 public:
  FragmentDecoder(const Tile&, uint8_t*) {}

  void fetch(const WeightLoader<D, true>& weights, int step, int stage) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const unsigned chunk = chunk_of_lane<D>(threadIdx.x % 4, i % 2);
      chunks_[i / 2][i % 2] = DecodedChunk<D>(weights.fetch(step, stage, i / 2, chunk));
    }
  }
  void decode(int panel, PanelFragments& a) const {
#pragma unroll
    for (int i = 0; i < 16; ++i)
      a[i / 4][i % 4] = chunks_[i % 2][panel / 2].template pair<T>(panel % 2 * 8 + i / 2);
  }
  /// The column of the tile that this lane's first (0) or second (1) row of the sums is.
  static int output_column(int r) { return threadIdx.x / 4 + r * kRowsApart; }

 private:
  DecodedChunk<D> chunks_[2][2];
};

/// For x @ W. A lane's chunks lie across the columns, so they are transposed through shared memory.
template <class D, class T>
class FragmentDecoder<D, T, false> {
 public:
  FragmentDecoder(const Tile& tile, uint8_t* memory)
      : decoded_(reinterpret_cast<HalfRow*>(memory)),
        chunk_(static_cast<unsigned>(tile.column) % D::kGroup / kChunk + threadIdx.x % 4) {}

  void fetch(const WeightLoader<D, false>& weights, int step, int stage) const {
    const DecodedChunk<D> chunks[] = {DecodedChunk<D>(weights.fetch(step, stage, 0, chunk_)),
                                      DecodedChunk<D>(weights.fetch(step, stage, 1, chunk_))};
    Pack<uint32_t, 4> vectors[2][4];
#pragma unroll
    for (int i = 0; i < 32; ++i)
      vectors[i / 16][i / 4 % 4][i % 4] = chunks[i / 16].template pair<T>(i % 16);
    __syncthreads();
    // The four chunks' first halves come before their second halves, which avoids bank conflicts.
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      uint16_t* const row = decoded_[threadIdx.x / 4 + i / 4 * kRowsApart];
      store_pack(
          reinterpret_cast<uint32_t*>(row + threadIdx.x % 4 * 16 + i % 2 * 8 + i % 4 / 2 * 64),
          vectors[i / 4][i % 4]);
    }
    __syncthreads();
  }
  void decode(int panel, PanelFragments& a) const {
    const int lane = threadIdx.x % kWarp, k = panel * kPanel + lane / 16 * 8 + lane % 8;
    const uint32_t start =
        shared_address(decoded_[k] + threadIdx.x / kWarp * 16 + lane / 8 % 2 * 8);
#pragma unroll
    for (int i = 0; i < 4; ++i) ldmatrix<true>(a[i], start + 16 * i * sizeof(HalfRow));
  }
  static int output_column(int r) {
    const int warp = threadIdx.x / kWarp;
    return warp % 4 * kChunk + D::position(warp / 4 * 16 + lane_row(r));
  }

 private:
  HalfRow* decoded_;
  unsigned chunk_;
};

}  // namespace brazen::cuda
