#pragma once

// From each lane's part of a sum to the epilogue, always in the same order.

#include "cuda/kernels/epilogue/epilogue.cuh"
#include "cuda/kernels/quant/gemv/tiles.cuh"
#include "cuda/kernels/threads.cuh"

namespace brazen::cuda {

/// Adds two values to those of the lane `mask` away. The lower lane gets the first's sum.
__forceinline__ float exchange_sums(float first, float second, int mask) {
  const bool is_upper = (threadIdx.x & mask) != 0;
  return (is_upper ? second : first) + shuffle_xor(is_upper ? first : second, mask);
}

/// Adds up the sums of the warps that share rows, and gives those of the last pass to the epilogue.
/// That comes a tile late, so that warps seldom wait for each other.
///
/// Lanes 4g to 4g + 3 hand in rows g and g + 8. With eight tokens or more, they lie as `mma` leaves
/// them. With fewer, each lane has half of the tokens of one row.
template <GemvLayout kLayout, class Epilogue>
class BlockSums {
  static constexpr int kSums = kLayout.lane_sums(), kAcross = kLayout.across;
  static constexpr unsigned kWaiting = kLayout.waiting_sums();
  /// The warps that add up the sums of 16 rows.
  static constexpr int kCollectors = kLayout.helpers() > 0 ? kLayout.helpers() : kAcross;

 public:
  BlockSums(void* memory, const auto& args, const GemvJob& job, unsigned warp)
      : memory_(*static_cast<Memory*>(memory)),
        epilogue_(epilogue_for(args, job)),
        tiles_(job.tiles),
        before_last_pass_((args.passes - 1) * job.tiles),
        warp_(warp) {}

  bool has_pending() const { return count_ > 0; }

  /// All warps must have handed in the last tile.
  void collect_pending() {
    const unsigned lane = threadIdx.x % kWarp, down = warp_ % kLayout.warps / kAcross;
    if (warp_ % kCollectors >= kSums) return;
#pragma unroll
    for (int first = 0; first < kSums; first += kCollectors) {
      const unsigned i = first + warp_ % kCollectors;
      float& total = memory_.totals[tile_ % kMaxTiles][down][i][lane];
      float sums[2] = {count_ <= tiles_ ? 0 : total, 0};
#pragma unroll
      for (int other = 0; other < kAcross; ++other)
        sums[other % 2] += memory_.parts[(count_ - 1) % kWaiting][down * kAcross + other][i][lane];
      total = sums[0] + sums[1];

      constexpr bool kIsFew = kLayout.tokens < 8;
      const unsigned token = kIsFew ? lane % 2 * kSums + i : i / 4 * 8 + lane % 4 * 2 + i % 2;
      const unsigned row = down * kWarpRows + lane / 4 + (kIsFew ? lane : i) / 2 % 2 * 8;
      if (count_ > before_last_pass_)
        epilogue_(token, tile_ * kLayout.rows() + row, Pack<float, 1>{total});
    }
    tile_ = tile_ + 1 == tiles_ ? 0 : tile_ + 1;
  }

  /// For a helper, which hands in nothing itself.
  void collect_next() {
    ++count_;
    collect_pending();
  }

  /// There must be room for another tile's sums.
  void hand_in(const Pack<float, kSums>& sums) {
#pragma unroll
    for (int i = 0; i < kSums; ++i)
      memory_.parts[count_ % kWaiting][warp_][i][threadIdx.x % kWarp] = sums[i];
    ++count_;
  }

 private:
  struct Memory {
    float parts[kWaiting][kLayout.warps][kSums][kWarp];
    float totals[kMaxTiles][kLayout.warps / kAcross][kSums][kWarp];
  };
  static_assert(sizeof(Memory) == kLayout.x_at() - kLayout.sums_at());

  template <class Args>
  static Epilogue epilogue_for(const Args& args, const GemvJob& job) {
    if constexpr (Args::kIsFused) {
      return {args, job};
    } else {
      // The output ends where the block's work does.
      EpilogueArgs clipped = args.epilogue;
      clipped.rows = job.out_row + job.tokens;
      clipped.columns = job.first_row + job.rows;
      return {clipped, job.out_row, job.first_row};
    }
  }

  Memory& memory_;
  const Epilogue epilogue_;
  const int tiles_, before_last_pass_;
  const unsigned warp_;
  int count_ = 0;  ///< Of the tiles that were handed in.
  unsigned tile_ = 0;
};

}  // namespace brazen::cuda
