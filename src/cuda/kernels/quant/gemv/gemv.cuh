#pragma once

// x @ W^T for up to four tokens, on any GPU and for rows of any length. All threads copy the tiles,
// with `cp_async`.

#include "cuda/kernels/pipeline/multistage.cuh"
#include "cuda/kernels/quant/gemv/chunk_product.cuh"
#include "cuda/kernels/quant/gemv/prefetch.cuh"
#include "cuda/kernels/quant/gemv/prologue.cuh"

namespace brazen::cuda {

template <class D, class Prologue, class Epilogue, WarpProduct kProduct, int kTokens, int kWarps,
          int kAcross, class Args>
__global__ void __launch_bounds__(kWarps* kWarp, kResidentWarps / kWarps)
    gemv(const __grid_constant__ Args args) {
  using T = typename Prologue::Element;
  constexpr GemvLayout kLayout = gemv_layout<D, T>(kProduct, kTokens, kGemvStages, kWarps, kAcross);
  constexpr int kRowThreads = kWarps * kWarp / kLayout.rows(), kCacheLine = 128;
  auto* const memory = shared_memory<uint8_t>();
  const unsigned warp = warp_in_block();
  const unsigned row = threadIdx.x / kRowThreads, within = threadIdx.x % kRowThreads;

  // 1. Find the job, and prefetch its first tiles to L2 while the kernel before is running (PDL).
  const GemvJob job(args, kLayout);
  WeightTiles<D, kLayout, false, Args::kWeights> tiles(job), early(job);
#pragma unroll 1
  for (int i = 0; i < args.early_tiles && early.has_next(); ++i, early.advance()) {
    early.for_each_array(row, [&](int, const uint8_t* source, int bytes, int) {
#pragma unroll 1
      for (int at = within * kCacheLine; at < bytes; at += kRowThreads * kCacheLine)
        prefetch_line(source + at);
    });
  }
  Prologue::prefetch(args);
  if constexpr (Args::kIsFused) Epilogue::prefetch(args, job);
  if (!args.products.gathered) await_inputs();

  // 2. Start on x before the first tile, since a load would wait behind the copies.
  Prefetcher<kProduct> prefetcher(args.upcoming, job);
  const auto copy = [&](int stage) {
    if (!tiles.has_next()) {
      if (warp == kWarps - 1) prefetcher.advance();
      return;
    }
    const int first = within * kVectorBytes;
    const uint32_t address = shared_address(memory) + stage * kLayout.tile_bytes() + first;
    tiles.for_each_array(row, [&](int offset, const uint8_t* source, int bytes, int most) {
#pragma unroll
      for (int at = 0; at < most; at += kRowThreads * kVectorBytes) {
        if (at < bytes - first) cp_async_prefix(address + offset + at, source + first + at);
      }
    });
    tiles.advance();
  };
  const Prologue prologue(args, job);
  ChunkProduct<D, T, kLayout> product(memory, warp, job.w.columns);
  BlockSums<kLayout, Epilogue> sums(memory + kLayout.sums_at(), args, job, warp);
  Multistage<kGemvStages> pipeline;
  int column = warp % kAcross * kWarpColumns;
  if (product.kLoadsAhead) product.load_x(prologue, column);

  // 3. Main loop: a warp keeps its columns of x while the block's rows go by.
#pragma unroll 1
  for (int pass = 0; pass < args.passes; ++pass, column += kLayout.columns()) {
    if (!product.kLoadsAhead) product.load_x(prologue, column);
    if (pass == 0) pipeline.prime(copy);
    product.take_x(prologue, column);
    if (product.kLoadsAhead && pass + 1 < args.passes)
      product.load_x(prologue, column + kLayout.columns());
#pragma unroll 1
    for (int tile = 0; tile < job.tiles; ++tile) {
      const uint8_t* const stage = memory + pipeline.take() * kLayout.tile_bytes();
      __syncthreads();
      pipeline.fill(copy);
      if (sums.has_pending()) sums.collect_pending();
      const auto row_at = [&](int own) { return tiles.row_in(stage, pass, warp, own); };
      const bool has_columns = column < static_cast<int>(job.w.columns);
      sums.hand_in(has_columns ? product.multiply(row_at) : Pack<float, kLayout.lane_sums()>{});
    }
  }

  // 4. The last tile's epilogue.
  __syncthreads();
  sums.collect_pending();
  if constexpr (Args::kIsFused) Epilogue::finish(args, job);
}

}  // namespace brazen::cuda
