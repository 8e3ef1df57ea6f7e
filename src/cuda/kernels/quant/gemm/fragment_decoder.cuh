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
      : chunk_(static_cast<unsigned>(tile.column) % D::kGroup / kChunk + threadIdx.x % 4) {
    const uint32_t start = shared_address(memory), lane = threadIdx.x % kWarp;
    written_ = kept(start + threadIdx.x / 4 * kRowBytes + lane % 4 * 32);
    read_ = kept(start + (lane / 16 * 8 + lane % 8) * kRowBytes + threadIdx.x / kWarp * 32 +
                 lane / 8 % 2 * 16);
  }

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
      const int offset = i / 4 * kRowsApart * kRowBytes + i % 2 * 16 + i % 4 / 2 * 128;
      store_pack(static_cast<uint32_t*>(__cvta_shared_to_generic(written_)) + offset / 4,
                 vectors[i / 4][i % 4]);
    }
    __syncthreads();
  }
  void decode(int panel, PanelFragments& a) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) ldmatrix<true>(a[i], read_ + (panel * kPanel + 16 * i) * kRowBytes);
  }
  static int output_column(int r) {
    const int warp = threadIdx.x / kWarp;
    return warp % 4 * kChunk + D::position(warp / 4 * 16 + lane_row(r));
  }

 private:
  static constexpr int kRowBytes = sizeof(TileRow<uint16_t>);

  unsigned chunk_;
  uint32_t written_, read_;  ///< This lane's first addresses in the decoded weights.
};

}  // namespace brazen::cuda
