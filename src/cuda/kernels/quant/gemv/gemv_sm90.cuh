#pragma once

// x @ W^T for long rows, from sm_90 on. A tile is 16 rows, with 256 columns for each consumer warp,
// and TMA brings tiles to a ring in shared memory. Helper warps start the copies and add up the
// sums. Where there are no registers for helpers, the last eight consumers do the first of those
// jobs, and the first ones the second.

#include "cuda/kernels/pipeline/ring.cuh"
#include "cuda/kernels/quant/gemv/chunk_product.cuh"
#include "cuda/kernels/quant/gemv/fragment_product.cuh"
#include "cuda/kernels/quant/gemv/prefetch.cuh"
#include "cuda/kernels/quant/gemv/prologue.cuh"

namespace brazen::cuda {

/// One lane of each producer warp starts the copies of that warp's rows.
template <class Tiles, GemvLayout kLayout>
struct TmaProducer {
  static constexpr int kWarps = kLayout.helpers() > 0 ? kLayout.helpers() : kLeastSm90Warps;

  /// Fills stages that have not been used yet.
  void prime(int count) {
#pragma unroll 1
    for (int i = 0; i < count; ++i) fill();
  }

  /// The ring's stage must be free. After the last tile, it runs on into the next gemv.
  void fill() {
    if (number < kWarps && tiles.has_next()) {
      copy_tile();
    } else if (number == 0) {
      prefetcher.advance();
    }
    ring.advance();
  }

  void copy_tile() {
    if (elect_one()) {
      // The phase cannot end before this lane arrives, so the bytes may be expected afterwards.
      int total = 0;
      tiles.template for_each_array<kWarps>(number, [&](int offset, auto source, int bytes, int) {
        tma_load</*kIsReadOnce=*/true>(stages + ring.stage() * kLayout.tile_bytes() + offset,
                                       source, bytes, ring.full());
        total += bytes;
      });
      ring.full().arrive_expect_tx(total);
    }
    tiles.advance();
  }

  Tiles tiles;
  Ring ring;
  uint32_t stages;  ///< Their address.
  unsigned number;  ///< Of the warp, counted from the last.
  Prefetcher<kLayout.product> prefetcher;
};

template <class D, class Prologue, class Epilogue, WarpProduct kProduct, int kTokens, int kWarps,
          bool kAligned, class Args,
          GemvLayout kLayout = gemv_layout<D, typename Prologue::Element>(
              kProduct, kTokens, kGemvSm90Stages, kWarps, kWarps)>
__global__ void __launch_bounds__(kLayout.threads(), kResidentWarps / kWarps)
    gemv_sm90(const __grid_constant__ Args args) {
  using T = typename Prologue::Element;
  using Tiles = WeightTiles<D, kLayout, kAligned, Args::kWeights>;
  using Producer = TmaProducer<Tiles, kLayout>;
  constexpr int kStages = kGemvSm90Stages, kHelpers = kLayout.helpers();
  // With sixteen tokens, much of memory's time goes to x.
  constexpr int kEarlyTiles = kTokens < 16 ? 2 : 1;
  auto* const memory = shared_memory<uint8_t>();
  // Shuffles tell the compiler that a value is the same in all lanes, as TMA needs.
  const unsigned warp = warp_in_block();
  const uint32_t address = shuffle_from(shared_address(memory), 0);
  const bool is_helper = kHelpers > 0 && warp >= kWarps, produces = kHelpers == 0 || is_helper;

  // 1. Set up the ring. Every thread releases a stage for itself: one lane could for its warp, but
  // racecheck does not always see the `__syncwarp` that this takes.
  Ring ring(address + kLayout.barriers_at(), kStages);
  ring.init(Producer::kWarps, kWarps * kWarp);
  const GemvJob job(args, kLayout);
  const Tiles tiles(job);
  Producer producer{tiles, ring, address, kWarps + kHelpers - 1 - warp, {args.upcoming, job}};
  BlockSums<kLayout, Epilogue> sums(memory + kLayout.sums_at(), args, job, warp);
  __syncthreads();

  // 2. Copy settled weights while the kernel before is running (PDL), and then start on x.
  const int early = args.early_tiles > 0 || job.expert >= 0 ? kEarlyTiles : 0;
  if (produces) producer.prime(early);
  Prologue::prefetch(args);
  if constexpr (Args::kIsFused) Epilogue::prefetch(args, job);
  await_inputs_first();
  const Prologue prologue(args, job);

  if (is_helper) {
    producer.prime(kStages - early);
#pragma unroll 1
    for (int left = args.passes * job.tiles; left > 0; --left) {
      producer.ring.acquire();
      if (left > 1) producer.fill();
      sums.collect_next();
    }
  } else {
    auto product = [&] {
      if constexpr (kProduct == WarpProduct::fragment_mma) {
        return FragmentProduct<D, T, kLayout>(job.w.columns);
      } else {
        return ChunkProduct<D, T, kLayout>(memory, warp % kWarps, job.w.columns);
      }
    }();
    int column = warp * kWarpColumns;
    if (product.kLoadsAhead) product.load_x(prologue, column);

    // 3. Main loop: a warp keeps its columns of x in registers while the block's rows go by.
#pragma unroll 1
    for (int pass = 0; pass < args.passes; ++pass, column += kLayout.columns()) {
      if (!product.kLoadsAhead) product.load_x(prologue, column);
      if (produces && pass == 0) producer.prime(kEarlyTiles + 1 - early);
      product.take_x(prologue, column);
      if (produces && pass == 0) producer.prime(kStages - kEarlyTiles - 1);
      if (product.kLoadsAhead && pass + 1 < args.passes)
        product.load_x(prologue, column + kLayout.columns());
#pragma unroll 1
      for (int tile = 0; tile < job.tiles; ++tile, ring.advance()) {
        ring.wait();
        const uint8_t* const stage = memory + ring.stage() * kLayout.tile_bytes();
        const auto row_at = [&](int row) { return tiles.row_in(stage, pass, warp % kWarps, row); };
        Pack<float, kLayout.lane_sums()> own{};
        if (column < static_cast<int>(job.w.columns)) own = product.multiply(row_at);
        // Once all warps have released the tile before, its stage is free and its sums are whole.
        if (produces && sums.has_pending()) {
          producer.ring.acquire();
          producer.fill();
          sums.collect_pending();
        }
        sums.hand_in(own);
        ring.empty().arrive();
      }
    }
    if (produces) {
      producer.ring.acquire();
      sums.collect_pending();
    }
  }

  // 4. The epilogue.
  if constexpr (Args::kIsFused) Epilogue::finish(args, job);
}

}  // namespace brazen::cuda
