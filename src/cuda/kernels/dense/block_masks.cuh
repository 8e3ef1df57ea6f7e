#pragma once

// Which blocks of a masked product a tile computes. Each warp works this out for itself.
//
// A tile lies on one line of the output's blocks: a row if the *shared* side is 0, or else a
// column. It takes up to kWidth blocks there that are on, wherever they lie. They all use each
// block that is read of the shared side. With a kWidth of 3:
//
//   out_mask   1 0 0 1 1 0 1 0
//   tile       0 . . 0 0 . 1 .

#include "cuda/kernels/dense/loader.cuh"

namespace brazen::cuda {

/// The factors of one matrix of a BlockMask.
template <class T>
class BlockFactors {
 public:
  BlockFactors(const BlockMask& mask, const Walk& batch, int64_t index)
      : mask_(mask), start_(batch.offset(index, mask.factors.steps)) {}

  float operator()(int64_t i, int64_t j) const {
    const Matrices& factors = mask_.factors;
    if (factors.data == nullptr) return mask_.constant;
    const int64_t at = start_ + i * factors.strides[0] + j * factors.strides[1];
    return mask_.is_boolean ? widen(static_cast<const Bool*>(factors.data)[at])
                            : widen(static_cast<const T*>(factors.data)[at]);
  }

 private:
  const BlockMask& mask_;
  int64_t start_;
};

template <class T, int kBlock, int kShared, int kWidth>
class MaskedTile {
 public:
  static constexpr int kOwn = 1 - kShared;

  /// The first tiles of every line come first, since the last have few blocks or none.
  MaskedTile(const MaskedGemmArgs& args, int64_t number)
      : line(args.problem.tiles[kShared].split(number)),
        args_(args),
        first_(args.problem.tiles[kOwn].split(number) * kWidth),
        index_(number),
        out_mask_(args.out_mask, args.problem.batch, number),
        out_(output_at<T>(args.problem, number)) {
    const bool is_uniform = kWidth == 1 || args.out_mask.factors.strides[kOwn] == 0;
#pragma unroll
    for (int j = 0; j < kWidth; ++j) {
      blocks_[j] = is_uniform && out_factor(first_ + j) != 0 ? first_ + j : -1;
    }
    if (is_uniform) return;
    const int lane = threadIdx.x % kWarp;
    for (int start = 0, seen = 0; start < count() && seen < first_ + kWidth; start += kWarp) {
      const bool is_on = out_factor(start + lane) != 0;
      const unsigned on = __ballot_sync(kAllLanes, is_on);
      const int place = seen + __popc(on & ((1U << lane) - 1)) - first_;
#pragma unroll
      for (int j = 0; j < kWidth; ++j) {
        const unsigned found = __ballot_sync(kAllLanes, is_on && place == j);
        if (found != 0) blocks_[j] = start + __ffs(found) - 1;
      }
      seen += __popc(on);
    }
  }

  /// The position on the line of the tile's block j, or -1. Those that it has come first.
  int block(int j) const {
    int chosen = blocks_[0];
#pragma unroll
    for (int other = 1; other < kWidth; ++other) chosen = j == other ? blocks_[other] : chosen;
    return chosen;
  }

  float out_factor(int position) const {
    if (position < 0 || position >= count()) return 0;
    return kShared == 0 ? out_mask_(line, position) : out_mask_(position, line);
  }

  /// Where the block at `position` goes.
  __forceinline__ Store<T> store_at(int position) const {
    const int64_t row = int64_t{kShared == 0 ? line : position} * kBlock;
    const int64_t column = int64_t{kShared == 0 ? position : line} * kBlock;
    return {out_, row, column};
  }

  /// The blocks that are off go to the tiles by their position. This zeroes the jth, if it is off.
  __forceinline__ void clear(int j, int thread, int threads) const {
    if (first_ + j >= count() || out_factor(first_ + j) != 0) return;
    const Store<T> store = store_at(first_ + j);
#pragma unroll 4
    for (int at = thread * kVector; at < kBlock * kBlock; at += threads * kVector) {
      store(at / kBlock, at % kBlock, Pack<float, kVector>{});
    }
  }

  /// In the batch.
  int64_t index() const { return index_; }

  const int line;

 private:
  int count() const { return (args_.problem.rows[kOwn] + kBlock - 1) / kBlock; }

  const MaskedGemmArgs& args_;
  int first_;
  int64_t index_;
  BlockFactors<T> out_mask_;
  EpilogueArgs out_;
  int blocks_[kWidth];
};

/// Steps through the blocks of k that any of a tile's first kWatched blocks needs. A lane
/// looks at one block of k, so that those that are off cost almost nothing.
template <class T, int kBlock, int kShared, int kWatched>
class LiveSteps {
 public:
  /// Steps have the scale of the tile's block `chosen`.
  template <class Tile>
  LiveSteps(const MaskedGemmArgs& args, const Tile& tile, int chosen = 0)
      : shared_(args.masks[kShared], args.problem.batch, tile.index()),
        own_(args.masks[1 - kShared], args.problem.batch, tile.index()),
        k_(tile.block(0) < 0 ? 0 : args.problem.k),
        line_(tile.line),
        chosen_(chosen) {
#pragma unroll
    for (int j = 0; j < kWatched; ++j) blocks_[j] = tile.block(j);
  }

  __forceinline__ KStep next(int most) {
    if (left_ == 0) {
      while (live_ == 0) {
        if (int64_t{window_ + kWarp} * kBlock >= k_) return {};
        look_at(window_ + kWarp);
      }
      lane_ = __ffs(live_) - 1;
      live_ &= live_ - 1;
      at_ = int64_t{window_ + lane_} * kBlock;
      left_ = k_ - at_ < kBlock ? k_ - at_ : kBlock;
    }
    const int length = min(left_, most);
    left_ -= length;
    at_ += length;
    return {at_ - length, length, shuffle_from(scale_, lane_)};
  }

  /// A bit for each of the tile's blocks that needs the last step.
  unsigned users() const { return shuffle_from(users_, lane_); }

 private:
  __forceinline__ void look_at(int window) {
    window_ = window;
    const int position = window + threadIdx.x % kWarp;
    users_ = 0;
    if (int64_t{position} * kBlock < k_) {
      const float shared = shared_(line_, position);
#pragma unroll
      for (int j = 0; j < kWatched; ++j) {
        const float own = blocks_[j] < 0 ? 0 : own_(blocks_[j], position);
        users_ |= unsigned{shared != 0 && own != 0} << j;
        if (j == chosen_) scale_ = shared * own;
      }
    }
    live_ = __ballot_sync(kAllLanes, users_ != 0);
  }

  BlockFactors<T> shared_, own_;
  int64_t k_, at_ = 0;
  int line_, chosen_, blocks_[kWatched];
  int window_ = -kWarp, lane_ = 0, left_ = 0;
  unsigned live_ = 0, users_ = 0;
  float scale_ = 0;
};

}  // namespace brazen::cuda
