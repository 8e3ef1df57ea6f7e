#pragma once

// A strip is 16 rows of weights, with 256 columns for each warp of the block. Bulk copies bring
// strips to a ring in shared memory: down the block's rows, and then down them again further along.

#include "cuda/kernels/mma/fragment.cuh"
#include "cuda/kernels/quant/strip_args.h"

namespace brazen::cuda {

template <class D, int kWarps, int kTokens>
struct Strip {
  static constexpr int kGroups = kWarps * kWarpColumns / D::kGroup;
  static constexpr int kCodeBytes = kGroups * D::kGroupBytes,
                       kScaleBytes = kGroups * D::kScaleBytes;
  static constexpr StripLayout kLayout{kCodeBytes, kScaleBytes, D::kGroup, kWarps, kTokens};
  static constexpr int kCodePitch = kLayout.code_pitch, kScalePitch = kLayout.scale_pitch;
  static constexpr int kScalesAt = kWarpRows * kCodePitch;
  static constexpr int kBiasesAt = kScalesAt + kWarpRows * kScalePitch;
  static constexpr int kBytes = kLayout.strip_bytes;
};

/// Each copier has its share of a strip's rows copied. Ordinary loads would hold up the warp, and
/// the loads of x behind them.
template <class D, int kWarps, int kTokens>
class StripRing {
  using S = Strip<D, kWarps, kTokens>;

 public:
  /// Working out where to copy from costs a quarter as much as a strip's products. So only the
  /// last warps do it, since the first ones add up the sums.
  static constexpr int kCopiers = 8;
  static_assert(kCopiers <= kWarps);

  /// The `kStripStages` barriers from `barriers` on must be prepared for `kCopiers` arrivals.
  StripRing(const uint8_t* memory, uint32_t address, uint32_t barriers, const Packed& w,
            int first_row, int rows, int warp, const Upcoming& upcoming)
      : memory_(memory),
        address_(address),
        barriers_(barriers),
        w_(w),
        first_row_(first_row),
        rows_(rows),
        warp_(warp),
        copier_(kWarps - 1 - warp),
        upcoming_(upcoming) {}

  /// Starts on strips until the first `count` have been asked for.
  void start(int count) {
#pragma unroll 1
    for (; started_ < count; ++started_) fill(started_);
  }

  /// Waits for the next strip, and gives the warp's columns of it.
  Packed take() const {
    filled(stage_).wait(parity_);
    const uint8_t* const strip = memory_ + stage_ * S::kBytes;
    return {.codes = strip + warp_ * (S::kCodeBytes / kWarps),
            .scales = strip + S::kScalesAt + warp_ * (S::kScaleBytes / kWarps),
            .biases = strip + S::kBiasesAt + warp_ * (S::kScaleBytes / kWarps),
            .code_stride = S::kCodePitch,
            .scale_stride = S::kScalePitch,
            .bias_stride = S::kScalePitch};
  }

  /// For when all warps are done with the strip before this one.
  void refill_last() { fill(stage_ == 0 ? kStripStages - 1 : stage_ - 1); }

  void advance() {
    if (++stage_ < kStripStages) return;
    stage_ = 0;
    parity_ ^= 1;
  }

 private:
  Mbarrier filled(int stage) const { return {barriers_ + 8 * stage}; }

  void fill(int stage) {
    if (kCopiers < kWarps && copier_ >= kCopiers) return;
    const int groups_left = static_cast<unsigned>(w_.columns) / D::kGroup - group_;
    if (groups_left <= 0) return prefetch_upcoming();
    if (elect_one())
      copy_rows(address_ + stage * S::kBytes, min(groups_left, S::kGroups), filled(stage));
    row_ += kWarpRows;
    if (row_ < rows_) return;
    row_ = 0;
    group_ += S::kGroups;
  }

  /// The ring runs on for one strip of the next kernel, as far as the second-level cache. More
  /// would hold up this kernel's own last strips.
  void prefetch_upcoming() {
    if (has_prefetched_) return;
    has_prefetched_ = true;
    if (!elect_one()) return;
#pragma unroll 1
    for (int block = blockIdx.x; block < upcoming_.blocks; block += gridDim.x) {
#pragma unroll
      for (int i = 0; i < kWarpRows; i += kCopiers) {
        const int own = copier_ + i, row = block * upcoming_.block_rows + own;
        if (own >= upcoming_.block_rows || row >= upcoming_.rows) break;
#pragma unroll
        for (const Upcoming::Array& array : upcoming_.arrays) {
          if (array.row_bytes > 0) tma_prefetch(array.start + row * array.stride, array.row_bytes);
        }
      }
    }
  }

  void copy_rows(uint32_t strip, int groups, Mbarrier done) const {
    const int code_bytes = groups * D::kGroupBytes, scale_bytes = groups * D::kScaleBytes;
    int bytes = 0;
#pragma unroll
    for (int i = 0; i < kWarpRows; i += kCopiers)
      bytes += row_ + copier_ + i < rows_ ? code_bytes + 2 * scale_bytes : 0;
    done.arrive_expect_tx(bytes);
#pragma unroll
    for (int i = 0; i < kWarpRows; i += kCopiers) {
      if (row_ + copier_ + i >= rows_) break;
      const Packed row = w_.from_row(static_cast<unsigned>(first_row_ + row_ + copier_ + i));
      tma_load(strip + (copier_ + i) * S::kCodePitch, row.codes + group_ * D::kGroupBytes,
               code_bytes, done);
      if constexpr (D::kScaleBytes > 0) {
        const uint32_t place = strip + (copier_ + i) * S::kScalePitch;
        const unsigned skipped = group_ * D::kScaleBytes;
        tma_load(place + S::kScalesAt, row.scales + skipped, scale_bytes, done);
        tma_load(place + S::kBiasesAt, row.biases + skipped, scale_bytes, done);
      }
    }
  }

  const uint8_t* const memory_;
  const uint32_t address_, barriers_;
  const Packed& w_;
  const int first_row_, rows_, warp_, copier_;
  const Upcoming& upcoming_;
  int started_ = 0, stage_ = 0, parity_ = 0;
  /// Of the next strip to copy.
  int row_ = 0;
  unsigned group_ = 0;
  bool has_prefetched_ = false;
};

}  // namespace brazen::cuda
