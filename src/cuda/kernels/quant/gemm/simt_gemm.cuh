#pragma once

// The quantized gemm in float32, with no weight rounded, on any GPU. A lane takes four columns, and
// a warp eight tokens, so that an expert with few tokens leaves most warps nothing to multiply.
// SimtMma's steps are too short to give every thread a chunk to decode.

#include "cuda/kernels/quant/formats/formats.cuh"
#include "cuda/kernels/quant/gemm/tile.cuh"

namespace brazen::cuda {

/// Each thread decodes one chunk of a step's weights. Those outside the matrix are zeros.
template <class D, bool kTranspose>
__forceinline__ void decode_step(const Tile& tile, int64_t k, SimtShared& shared) {
  constexpr int kRows = kTranspose ? kTileColumns : kSimtStep;
  const int down = threadIdx.x % kRows, along = threadIdx.x / kRows * kChunk;
  const int64_t row = (kTranspose ? tile.column : k) + down;
  const int64_t column = (kTranspose ? k : tile.column) + along;
  float values[kChunk] = {};
  if (row < tile.w.rows && column < tile.w.columns) {
    const DecodedChunk<D> chunk(D::fetch(tile.w.from_row(row), column / kChunk));
#pragma unroll
    for (int slot = 0; slot < kChunk; ++slot) values[D::position(slot)] = chunk.value(slot);
  }
#pragma unroll
  for (int i = 0; i < kChunk; ++i)
    (kTranspose ? shared.w[along + i][down] : shared.w[down][along + i]) = values[i];
}

template <class D, class T, bool kTranspose, class Epilogue>
__global__ void __launch_bounds__(kGemmThreads)
    simt_gemm(const __grid_constant__ QuantGemmArgs args) {
  constexpr int kWarpTokens = kSimtTokens * kWarp / kGemmThreads;
  SimtShared& shared = *shared_memory<SimtShared>();
  await_inputs();
  const Tile tile(args);
  if (tile.tokens == 0) return;
  const int lane = threadIdx.x % kWarp, first = threadIdx.x / kWarp * kWarpTokens;
  // Four lanes load each of the warp's tokens.
  const int loaded = first + lane / 4;
  const T* const x =
      loaded < tile.tokens ? Token(args, tile.first + loaded).x<T>(args.products) : nullptr;

  float sums[kWarpTokens][4] = {};
  for (int64_t k = tile.k_begin; k < tile.k_end; k += kSimtStep) {
    // Load x and decode the weights.
    const int length = x == nullptr ? 0 : min(tile.k_end - k, int64_t{kSimtStep});
#pragma unroll
    for (int i = 0; i < kSimtStep; i += 4) {
      const int at = (i + lane) % kSimtStep;
      shared.x[loaded][at] = at < length ? widen(x[k + at]) : 0;
    }
    decode_step<D, kTranspose>(tile, k, shared);
    __syncthreads();
    // Multiply.
#pragma unroll 1
    for (int i = 0; i < kSimtStep && first < tile.tokens; i += 4) {
      Pack<float, 4> w[4];
#pragma unroll
      for (int j = 0; j < 4; ++j) w[j] = load_pack<4>(&shared.w[i + j][4 * lane]);
#pragma unroll
      for (int token = 0; token < kWarpTokens; ++token) {
        const auto xs = load_pack<4>(&shared.x[first + token][i]);
#pragma unroll
        for (int j = 0; j < 16; ++j) sums[token][j % 4] += xs[j / 4] * w[j / 4][j % 4];
      }
    }
    __syncthreads();
  }
  finish_tile<Epilogue>(args, tile, sums,
                        [&](int i, int j) { return int2{4 * lane + j, first + i}; });
}

}  // namespace brazen::cuda
