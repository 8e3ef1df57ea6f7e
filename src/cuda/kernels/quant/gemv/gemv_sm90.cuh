#pragma once

// x @ W^T for long rows, from sm_90 on. A tile is 16 rows, with 256 columns for each warp, and TMA
// brings tiles to a ring in shared memory. All warps are consumers, and eight are producers too.

#include "cuda/kernels/pipeline/ring.cuh"
#include "cuda/kernels/quant/gemv/chunk_product.cuh"
#include "cuda/kernels/quant/gemv/fragment_product.cuh"
#include "cuda/kernels/quant/gemv/prologue.cuh"

namespace brazen::cuda {

/// One lane of each producer warp starts the copies of that warp's rows.
template <class Tiles, GemvLayout kLayout>
struct TmaProducer {
  /// Fills stages that have not been used yet.
  void prime(int count) {
#pragma unroll 1
    for (int i = 0; i < count; ++i) fill();
  }

  /// The ring's stage must be free.
  void fill() {
    if (number < kProducerWarps) tiles.has_next() ? copy_tile() : prefetch_upcoming();
    ring.advance();
  }

  void copy_tile() {
    if (elect_one()) {
      int total = 0;
#pragma unroll
      for (int row = 0; row < kWarpRows; row += kProducerWarps)
        tiles.for_each_array(row + number, [&](int, auto, int bytes, int) { total += bytes; });
      ring.full().arrive_expect_tx(total);
#pragma unroll
      for (int row = 0; row < kWarpRows; row += kProducerWarps) {
        tiles.for_each_array(row + number, [&](int offset, auto source, int bytes, int) {
          tma_load(stages + ring.stage() * kLayout.tile_bytes() + offset, source, bytes,
                   ring.full());
        });
      }
    }
    tiles.advance();
  }

  /// The ring runs on for one tile of the next gemv, as far as the L2 cache. More would hold up
  /// this kernel's own last tiles.
  void prefetch_upcoming() {
    if (has_prefetched) return;
    has_prefetched = true;
    if (!elect_one()) return;
#pragma unroll 1
    for (int block = blockIdx.x; block < upcoming.blocks; block += gridDim.x) {
      const Upcoming::Matrix& matrix = upcoming.matrices[matrix_of_block(upcoming.matrices, block)];
#pragma unroll
      for (int i = 0; i < kWarpRows; i += kProducerWarps) {
        const int own = number + i, row = (block - matrix.first_block) * upcoming.block_rows + own;
        if (own >= upcoming.block_rows || row >= matrix.rows) break;
#pragma unroll
        for (int j = 0; j < 3; ++j) {
          if (upcoming.row_bytes[j] > 0)
            tma_prefetch(matrix.starts[j] + row * upcoming.strides[j], upcoming.row_bytes[j]);
        }
      }
    }
  }

  Tiles tiles;
  Ring ring;
  uint32_t stages;  ///< Their address.
  unsigned number;  ///< Of the warp, counted from the last.
  const Upcoming& upcoming;
  bool has_prefetched = false;
};

template <class D, class Prologue, class Epilogue, WarpProduct kProduct, int kTokens, int kWarps,
          bool kAligned, class Args>
__global__ void __launch_bounds__(kWarps* kWarp, kResidentWarps / kWarps)
    gemv_sm90(const __grid_constant__ Args args) {
  using T = typename Prologue::Element;
  constexpr int kStages = kGemvSm90Stages;
  constexpr GemvLayout kLayout = gemv_layout<D, T>(kProduct, kTokens, kStages, kWarps, kWarps);
  // With sixteen tokens, much of memory's time goes to x.
  constexpr int kEarlyTiles = kTokens < 16 ? 2 : 1;
  auto* const memory = shared_memory<uint8_t>();
  // Shuffles tell the compiler that a value is the same in all lanes, as TMA needs.
  const unsigned warp = warp_in_block() % unsigned{kWarps};
  const uint32_t address = shuffle_from(shared_address(memory), 0);

  // 1. Set up the ring. Every thread releases a stage for itself: one lane could for its warp, but
  // racecheck does not always see the `__syncwarp` that this takes.
  Ring ring(address + kLayout.barriers_at(), kStages);
  ring.init(kProducerWarps, kWarps * kWarp);
  if constexpr (kIsBatched<Args>) {
    if (args.products.gathered) await_inputs();
  }
  const GemvJob job(args, kLayout);
  using Tiles = WeightTiles<D, kLayout, kAligned, Args::kWeights>;
  const Tiles tiles(job);
  TmaProducer<Tiles, kLayout> producer{tiles, ring, address, kWarps - 1 - warp, args.upcoming};
  BlockSums<kLayout, Epilogue> sums(memory + kLayout.sums_at(), args, job, warp);
  __syncthreads();

  // 2. Copy settled weights while the kernel before is running (PDL), and then start on x.
  if (args.early_tiles > 0) producer.prime(kEarlyTiles);
  Prologue::prefetch(args);
  if constexpr (Args::kIsFused) Epilogue::prefetch(args, job);
  await_inputs_first();
  const Prologue prologue(args, job);
  auto product = [&] {
    if constexpr (kProduct == WarpProduct::fragment_mma) {
      return FragmentProduct<D, T, kLayout>(job.w.columns);
    } else {
      return ChunkProduct<D, T, kLayout>(memory, warp, job.w.columns);
    }
  }();
  int column = warp * kWarpColumns;
  if (product.kLoadsAhead) product.load_x(prologue, column);

  // 3. Main loop: a warp keeps its columns of x in registers while the block's rows go by.
#pragma unroll 1
  for (int pass = 0; pass < args.passes; ++pass, column += kLayout.columns()) {
    if (!product.kLoadsAhead) product.load_x(prologue, column);
    if (pass == 0) producer.prime(args.early_tiles > 0 ? 1 : kEarlyTiles + 1);
    product.take_x(prologue, column);
    if (pass == 0) producer.prime(kStages - kEarlyTiles - 1);
    if (product.kLoadsAhead && pass + 1 < args.passes)
      product.load_x(prologue, column + kLayout.columns());
#pragma unroll 1
    for (int tile = 0; tile < job.tiles; ++tile, ring.advance()) {
      ring.wait();
      const uint8_t* const stage = memory + ring.stage() * kLayout.tile_bytes();
      Pack<float, kLayout.lane_sums()> own{};
      if (column < static_cast<int>(job.w.columns))
        own = product.multiply([&](int row) { return tiles.row_in(stage, pass, warp, row); });
      // Once all warps have released the tile before, its stage is free and its sums are whole.
      if (sums.has_pending()) {
        producer.ring.acquire();
        producer.fill();
        sums.collect_pending();
      }
      sums.hand_in(own);
      ring.empty().arrive();
    }
  }

  // 4. The last tile's epilogue.
  producer.ring.acquire();
  sums.collect_pending();
  if constexpr (Args::kIsFused) Epilogue::finish(args, job);
}

}  // namespace brazen::cuda
