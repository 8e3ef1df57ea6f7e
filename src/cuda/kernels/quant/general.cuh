#pragma once

// The product in float32, with no weight rounded, on any GPU. A warp takes eight tokens, and a lane
// four columns.

#include "cuda/kernels/quant/formats/formats.cuh"
#include "cuda/kernels/quant/tiles.cuh"

namespace brazen::cuda {

struct GeneralShared {
  float w[kGeneralStep][kTileColumns + 4];
  float x[kGeneralTokens][kGeneralStep];
};
static_assert(sizeof(GeneralShared) == kGeneralSharedBytes);

/// Each thread decodes one run of a step's weights. Those outside the matrix are zeros.
template <class D, bool kTranspose>
__forceinline__ void decode_step(const Tile& tile, int64_t k, GeneralShared& shared) {
  constexpr int kRows = kTranspose ? kTileColumns : kGeneralStep;
  const int down = threadIdx.x % kRows, along = threadIdx.x / kRows * kChunk;
  const int64_t row = (kTranspose ? tile.column : k) + down;
  const int64_t column = (kTranspose ? k : tile.column) + along;
  float values[kChunk] = {};
  if (row < tile.w.rows && column < tile.w.columns) {
    const DecodedChunk<D> run(D::fetch(tile.w.from_row(row), column / kChunk));
#pragma unroll
    for (int slot = 0; slot < kChunk; ++slot) values[D::position(slot)] = run.value(slot);
  }
#pragma unroll
  for (int i = 0; i < kChunk; ++i)
    (kTranspose ? shared.w[along + i][down] : shared.w[down][along + i]) = values[i];
}

template <class D, class T, bool kTranspose>
__global__ void __launch_bounds__(kTileThreads) qmm_general(const __grid_constant__ Tiling tiling) {
  constexpr int kOwn = kGeneralTokens * kWarp / kTileThreads;
  extern __shared__ float4 general_memory[];
  auto& shared = *reinterpret_cast<GeneralShared*>(general_memory);
  await_inputs();
  const Tile tile(tiling);
  if (tile.tokens == 0) return;
  const int lane = threadIdx.x % kWarp, first = threadIdx.x / kWarp * kOwn;
  // Four lanes load each of the warp's tokens.
  const int loaded = first + lane / 4;
  const T* const x = loaded < tile.tokens
                         ? x_row<T>(tiling.products, token_at(tiling, tile.first + loaded))
                         : nullptr;

  float sums[kOwn][4] = {};
  for (int64_t k = tile.k_begin; k < tile.k_end; k += kGeneralStep) {
    const int length = x == nullptr ? 0 : min(tile.k_end - k, int64_t{kGeneralStep});
#pragma unroll
    for (int i = 0; i < kGeneralStep; i += 4) {
      const int at = (i + lane) % kGeneralStep;
      shared.x[loaded][at] = at < length ? widen(x[k + at]) : 0;
    }
    decode_step<D, kTranspose>(tile, k, shared);
    __syncthreads();
#pragma unroll 1
    for (int i = 0; i < kGeneralStep && first < tile.tokens; i += 4) {
      Pack<float, 4> w[4];
#pragma unroll
      for (int j = 0; j < 4; ++j) w[j] = load_pack<4>(&shared.w[i + j][4 * lane]);
#pragma unroll
      for (int token = 0; token < kOwn; ++token) {
        const auto xs = load_pack<4>(&shared.x[first + token][i]);
#pragma unroll
        for (int j = 0; j < 16; ++j) sums[token][j % 4] += xs[j / 4] * w[j / 4][j % 4];
      }
    }
    __syncthreads();
  }
  if (!join_splits(tiling, sums)) return;

#pragma unroll
  for (int token = 0; token < kOwn; ++token)
    store_pack(&shared.w[first + token][4 * lane], bit_cast<Pack<float, 4>>(sums[token]));
  const int64_t column = tile.column + 4 * lane;
#pragma unroll 1
  for (int token = first; token < min(first + kOwn, tile.tokens); ++token) {
    Pack<T, 4> results;
#pragma unroll
    for (int j = 0; j < 4; ++j) results[j] = narrow<T>(shared.w[token][4 * lane + j]);
    store_some(out_row<T>(tiling, tile.first + token) + column, results,
               tiling.products.n - column);
  }
}

}  // namespace brazen::cuda
