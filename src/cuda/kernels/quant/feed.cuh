#pragma once

// How tiles of weights, and the part of x that each meets, reach the warps of a matvec. They come
// in a fixed order: down the block's rows, and then a step along them.

#include "cuda/kernels/quant/staged.cuh"
#include "cuda/kernels/threads.cuh"

namespace brazen::cuda {

/// Some rows of one matrix of weights, with some rows of x.
template <class T, int kTokens>
struct Job {
  Job(const MatvecArgs& args, int number) {
    const Products& p = args.products;
    const int64_t first_token = int64_t{args.token_groups.split(number)} * kTokens;
    const int64_t first_row = int64_t{args.row_groups.split(number)} * args.rows;
    const Factors factors = p.factors(number);
    w = factors.w.from_row(first_row);
    x = reinterpret_cast<const T*>(factors.x) + first_token * p.x_stride;
    out = static_cast<T*>(p.out) + (number * p.m + first_token) * p.n + first_row;
    rows = min(p.n - first_row, int64_t{args.rows});
    tokens = min(p.m - first_token, int64_t{kTokens});
  }

  Packed w;
  const T* x;
  T* out;
  int rows, tokens;
};

/// Starts the copies for a job's tiles, one at a time. If the readers `kKeepX`, it comes only with
/// the first tile of each step.
template <class Tile, class T, int kTokens, bool kKeepX>
class Copier {
 public:
  using X =
      StagedArray<Tile::kSplit * kWarpColumns * sizeof(T), Tile::kSplit, kChunk, Tile::kInBulk>;
  static constexpr int kWeightsAt = kTokens * X::kPitch, kStageBytes = kWeightsAt + Tile::kBytes;

  Copier(const MatvecArgs& args, const Job<T, kTokens>& job)
      : args_(args),
        source_(Tile::source_in(job.w)),
        token_(reinterpret_cast<const uint8_t*>(job.x + min(own_token(), job.tokens - 1) *
                                                            args.products.x_stride) +
               own_lane() * kChunk),
        rows_(job.rows) {}

  bool has_more() const { return step_ < args_.steps; }

  void copy_next(uint32_t stage, Mbarrier done = {}) {
    step_ < args_.inner_steps ? copy<true>(stage, done) : copy<false>(stage, done);
    row_ += Tile::kRows;
    if (row_ < rows_) return;
    row_ = 0;
    ++step_;
  }

 private:
  static constexpr int kLanes = Tile::kThreads / kTokens;
  static int own_token() { return threadIdx.x % Tile::kThreads / kLanes; }
  static int own_lane() { return threadIdx.x % kLanes; }

  template <bool kInside>
  void copy(uint32_t stage, Mbarrier done) const {
    if (!kKeepX || row_ == 0) {
      X::template copy<kLanes, kInside>(stage + own_token() * X::kPitch + own_lane() * kChunk,
                                        token_, args_.products.k * sizeof(T), step_, own_lane(),
                                        done);
    }
    if (row_ + Tile::own_row() < rows_)
      Tile::template copy<kInside>(stage + kWeightsAt, source_.from_row(row_), step_, done);
  }

  const MatvecArgs& args_;
  const Packed source_;
  const uint8_t* const token_;
  const int rows_;
  unsigned row_ = 0, step_ = 0;
};

/// Two buffers that the readers fill for themselves.
template <class Copier>
class OwnFeed {
 public:
  OwnFeed(uint8_t* memory, int) : memory_(memory) {}

  void start(Copier& copier) const {
    if (copier.has_more())
      copier.copy_next(shared_address(memory_) + (stage_ ^ Copier::kStageBytes));
    cp_async_commit();
  }
  const uint8_t* take(Copier& copier) {
    cp_async_wait<0>();
    __syncthreads();
    stage_ ^= Copier::kStageBytes;
    start(copier);
    return memory_ + stage_;
  }
  void give_back() {}

 private:
  uint8_t* const memory_;
  int stage_ = 0;
};

/// A ring of buffers that the block's last warps fill, on sm_90. The readers then spend no
/// instructions on copies, and never wait for each other.
template <class Copier, int kFeeders, int kReaders>
class RingFeed {
 public:
  RingFeed(uint8_t* memory, int stages) : memory_(memory), stages_(stages) {
    __shared__ uint64_t barriers[2 * kMostStages];
    barriers_ = shared_address(barriers);
    // Lanes of one warp would take turns.
    static_assert(kReaders >= 2 * kMostStages);
    const int warp = threadIdx.x / kWarp;
    if (warp < 2 * stages && threadIdx.x % kWarp == 0) {
      Mbarrier{barriers_ + 8 * warp}.init(warp % 2 == 0 ? kFeeders * kWarp : kReaders);
    }
    __syncthreads();
  }

  void feed(Copier& copier) {
    for (; copier.has_more(); advance()) {
      emptied().wait(parity_ ^ 1);
      copier.copy_next(shared_address(memory_) + stage_ * Copier::kStageBytes, filled());
      filled().arrive_after_cp_async();
      // Tiles that are asked for together arrive together, and the readers would start late.
      if (is_starting_ && stage_ + 1 < stages_ && copier.has_more()) __nanosleep(kStartingGap);
    }
  }
  /// A feeder must not exit with copies on their way.
  static void finish() {
    cp_async_commit();
    cp_async_wait<0>();
  }

  void start(Copier&) const {}
  const uint8_t* take(Copier&) const {
    filled().wait(parity_);
    return memory_ + stage_ * Copier::kStageBytes;
  }
  void give_back() {
    __syncwarp();
    if (threadIdx.x % kWarp == 0) emptied().arrive();
    advance();
  }

 private:
  /// In nanoseconds: about half the time that memory takes to give every block a tile.
  static constexpr int kStartingGap = 600;

  Mbarrier filled() const { return {barriers_ + 16 * stage_}; }
  Mbarrier emptied() const { return {barriers_ + 16 * stage_ + 8}; }
  void advance() {
    if (++stage_ < stages_) return;
    stage_ = 0;
    parity_ ^= 1;
    is_starting_ = false;
  }

  uint8_t* const memory_;
  const int stages_;
  uint32_t barriers_;
  int stage_ = 0, parity_ = 0;
  bool is_starting_ = true;
};

}  // namespace brazen::cuda
