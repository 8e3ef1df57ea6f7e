#pragma once

// x @ W^T on sm_90, for up to 16 rows of x and weights of 4 bits. A warp keeps its columns of x in
// registers while the block's rows go by.

#include "cuda/kernels/quant/strip_products.cuh"
#include "cuda/kernels/quant/strip_ring.cuh"

namespace brazen::cuda {

/// A block's part of the product.
template <class T, int kTokens>
struct StripJob {
  explicit StripJob(const StripArgs& args) {
    const int64_t first_token = blockIdx.y * kTokens;
    first_row = blockIdx.x * args.block_rows;
    x = static_cast<const T*>(args.x) + first_token * args.x_stride;
    out = static_cast<T*>(args.out) + first_token * args.w.rows + first_row;
    rows = min(static_cast<int>(args.w.rows) - first_row, args.block_rows);
    tokens = args.tokens - first_token;
  }

  const T* x;
  T* out;
  int first_row, rows, tokens;  ///< The last may be over `kTokens`.
};

/// Adds up the warps' sums for each strip, in a fixed order, and stores those of the last pass.
/// That comes a strip late, so that warps seldom wait for each other.
template <class Products, class T, int kWarps>
class StripSums {
  static constexpr int kSums = Products::kSums;
  static_assert(kWarps >= kSums, "A warp collects one of each lane's sums.");

 public:
  /// `handed_in` must be prepared for an arrival from each thread. One lane could arrive for its
  /// warp, but racecheck does not always see the `__syncwarp` that this takes.
  template <class Job>
  StripSums(void* memory, Mbarrier handed_in, const StripArgs& args, const Job& job, int warp)
      : memory_(*static_cast<Memory*>(memory)),
        handed_in_(handed_in),
        out_(job.out + Products::token_of_sum(warp) * args.w.rows + Products::row_of_sum(warp)),
        rows_(Products::token_of_sum(warp) < job.tokens ? job.rows - Products::row_of_sum(warp)
                                                        : 0),
        tiles_((job.rows + kWarpRows - 1) / kWarpRows),
        before_last_pass_((args.passes - 1) * tiles_),
        warp_(warp) {}

  int tiles() const { return tiles_; }
  bool has_pending() const { return strips_ > 0; }

  /// Waits until all warps have handed in the last strip.
  void await_pending() const { handed_in_.wait(~strips_ & 1); }

  void collect_pending() {
    if (warp_ >= kSums) return;
    float& total = memory_.totals[tile_ % kMostTiles][warp_][lane()];
    float sums[2] = {strips_ <= tiles_ ? 0 : total, 0};
#pragma unroll
    for (int other = 0; other < kWarps; ++other)
      sums[other % 2] += memory_.parts[~strips_ & 1][other][warp_][lane()];
    total = sums[0] + sums[1];
    const int row = tile_ * kWarpRows;
    if (strips_ > before_last_pass_ && row < rows_) out_[row] = narrow<T>(total);
    tile_ = tile_ + 1 == tiles_ ? 0 : tile_ + 1;
  }

  /// The strip before must have been collected.
  void hand_in(const Pack<float, kSums>& sums) {
#pragma unroll
    for (int i = 0; i < kSums; ++i) memory_.parts[strips_ & 1][warp_][i][lane()] = sums[i];
    handed_in_.arrive();
    ++strips_;
  }

 private:
  struct Memory {
    float parts[2][kWarps][kSums][kWarp];
    float totals[kMostTiles][kSums][kWarp];
  };

  static unsigned lane() { return threadIdx.x % kWarp; }

  Memory& memory_;
  const Mbarrier handed_in_;
  T* const out_;
  const int rows_, tiles_, before_last_pass_, warp_;
  int strips_ = 0;  ///< That were handed in.
  unsigned tile_ = 0;
};

template <class D, class T, int kTokens, int kWarps>
__global__ __launch_bounds__(kWarps* kWarp, kResidentWarps / kWarps) void multiply_strips(
    const __grid_constant__ StripArgs args) {
  using Products = StripProducts<D, T, kTokens>;
  using Ring = StripRing<D, kWarps, kTokens>;
  constexpr StripLayout kLayout = Strip<D, kWarps, kTokens>::kLayout;
  // Sixteen tokens leave no registers for the next pass's x, and much of memory's time goes to x.
  constexpr bool kLoadsAhead = kTokens < 16;
  constexpr int kEarlyStrips = kLoadsAhead ? 2 : 1;

  extern __shared__ uint4 shared[];
  auto* const memory = reinterpret_cast<uint8_t*>(shared);
  // Shuffles tell the compiler that a value is the same in all lanes, as bulk copies need.
  const int warp = shuffle_from(threadIdx.x / kWarp, 0);
  const uint32_t address = shuffle_from(shared_address(shared), 0);
  const uint32_t barriers = address + kLayout.barriers_at;
  if (warp <= kStripStages && threadIdx.x % kWarp == 0) {
    Mbarrier{barriers + 8 * warp}.init(warp < kStripStages ? Ring::kCopiers : kWarps * kWarp);
  }

  const StripJob<T, kTokens> job(args);
  Ring ring(memory, address, barriers, args.w, job.first_row, job.rows, warp, args.upcoming);
  StripSums<Products, T, kWarps> sums(memory + kLayout.sums_at, {barriers + 8 * kStripStages}, args,
                                      job, warp);
  __syncthreads();
  if (args.is_early) ring.start(kEarlyStrips);
  await_inputs_first();

  Products products;
  const int columns = args.w.columns;
  int column = warp * kWarpColumns;
  const auto load_x = [&] {
    products.load_x(job.x + min(column, columns - kWarpColumns), args.x_stride, job.tokens);
  };
  if (kLoadsAhead) load_x();
#pragma unroll 1
  for (int pass = 0; pass < args.passes; ++pass) {
    if (!kLoadsAhead) load_x();
    ring.start(kEarlyStrips + 1);
    products.take_x();
    ring.start(kStripStages);
    const bool has_columns = column < columns;
    column += kWarps * kWarpColumns;
    if (kLoadsAhead && pass + 1 < args.passes) load_x();
#pragma unroll 1
    for (int tile = 0; tile < sums.tiles(); ++tile, ring.advance()) {
      const Packed w = ring.take();
      Pack<float, Products::kSums> own{};
      if (has_columns) own = products.multiply(w);
      if (sums.has_pending()) {
        sums.await_pending();
        ring.refill_last();
        sums.collect_pending();
      }
      sums.hand_in(own);
    }
  }
  sums.await_pending();
  sums.collect_pending();
}

}  // namespace brazen::cuda
