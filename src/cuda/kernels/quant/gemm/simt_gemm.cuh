#pragma once

// The quantized gemm in float32, with no weight rounded, on any GPU: the dense SIMT main loop, with
// a loader that decodes.

#include "cuda/kernels/dense/simt_tile.cuh"
#include "cuda/kernels/quant/formats/formats.cuh"
#include "cuda/kernels/quant/gemm/tile.cuh"

namespace brazen::cuda {

/// A step has a chunk of weights for each thread of the last warps, which have the fewest tokens.
/// What lies outside the matrix is zeros.
template <class D, bool kTranspose>
struct DecodingLoader {
  static constexpr int kRows = kTranspose ? kTileColumns : kSimtStep;
  static constexpr int kIdle = kGemmThreads - kTileColumns * kSimtStep / kChunk;
  static int down() { return (threadIdx.x - kIdle) % kRows; }
  static int along() { return (threadIdx.x - kIdle) / kRows * kChunk; }

  __forceinline__ void load(const KStep& step) {
    if (threadIdx.x < kIdle || step.length == 0) return;
    const int64_t row = (kTranspose ? tile.column : step.begin) + down();
    const int64_t column = (kTranspose ? step.begin : tile.column) + along();
    const bool exists = row < tile.w.rows && column < tile.w.columns;
    chunk = exists ? D::fetch(tile.w.from_row(row), column / kChunk) : D{};
  }

  __forceinline__ void store(const KStep&, auto& staged) const {
    if (threadIdx.x < kIdle) return;
    const DecodedChunk<D> decoded(chunk);
#pragma unroll
    for (int i = 0; i < kChunk; ++i)
      (kTranspose ? staged[i][down()] : staged[down()][along() + i]) = decoded.value(D::slot(i));
  }

  const Tile& tile;
  D chunk;
};

template <class D, class T, bool kTranspose, class Epilogue>
__global__ void __launch_bounds__(kGemmThreads, 2)
    simt_gemm(const __grid_constant__ QuantGemmArgs args) {
  // Find the tile and its tokens.
  __shared__ const T* x_rows[kSimtTokens];
  __shared__ int64_t output_rows[kSimtTokens];
  await_inputs();
  const Tile tile(args);
  if (tile.tokens == 0) return;
  if (threadIdx.x < tile.tokens) {
    const Token token(args, tile.first + threadIdx.x);
    x_rows[threadIdx.x] = token.x<T>(args.products);
    output_rows[threadIdx.x] = token.output_row(args.products);
  }
  __syncthreads();

  // Main loop. A warp has eight neighbouring tokens, so an expert with few leaves most warps idle.
  const auto x_row = [&](int token) { return token < tile.tokens ? x_rows[token] : nullptr; };
  using Map = ThreadMap<KMajor<T>, kSimtTokens, kSimtStep, kGemmThreads>;
  WideningLoader<Map, decltype(x_row), false> x{{x_row, {}}};
  DecodingLoader<D, kTranspose> weights{tile};
  SimtMma<float, kSimtTokens, kTileColumns, kSimtStep, 16, 16> product;
  product.multiply(x, weights, KRange{tile.k_begin, tile.k_end}, product.row(0) < tile.tokens);

  // Epilogue.
  if (!merge_tile(args, product.sums)) return;
  const Epilogue epilogue(args.epilogue, 0, tile.column);
  product.finish([&](int token, int column, const auto& sums) {
    if (token < tile.tokens) epilogue(output_rows[token], column, sums);
  });
}

}  // namespace brazen::cuda
