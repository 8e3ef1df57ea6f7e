#pragma once

// x @ W^T for a few rows of x, at the speed of reading W.

#include "cuda/kernels/quant/feed.cuh"
#include "cuda/kernels/quant/run_products.cuh"

namespace brazen::cuda {

/// Sums over the four lanes that share two rows. Even lanes get the first row's, odd the second's.
__forceinline__ float sum_of_own_row(float first, float second) {
  const bool is_odd = threadIdx.x % 2 != 0;
  const float sum = (is_odd ? second : first) + shuffle_xor(is_odd ? first : second, 1);
  return sum + shuffle_xor(sum, 2);
}

/// The warps that multiply. `kSplit` of them lie side by side along a row, and the rest take
/// further rows. Any feeders come after them.
template <class D, class T, int kTokens, int kWarps, int kSplit, int kFeeders>
struct Readers {
  static constexpr int kThreads = kWarps * kWarp, kRows = kWarps / kSplit * kWarpRows;
  using Tile =
      StagedTile<D, kRows, kSplit, (kFeeders > 0 ? kFeeders : kWarps) * kWarp, (kFeeders > 0)>;
  using Copier = cuda::Copier<Tile, T, kTokens, kOnTensorCores<T>>;
  using Sums = float[kSplit][kTokens][kMostTiles * kRows];

  static void meet() { bar_sync<kThreads>(1); }

  template <class Feed>
  static void multiply(const MatvecArgs& args, const Job<T, kTokens>& job, Feed& feed,
                       Copier& copier, Sums& of_warp) {
    const unsigned warp = threadIdx.x / kWarp, lane = threadIdx.x % kWarp;
    const int own_row = warp / kSplit * kWarpRows + lane / 4;
    const typename Tile::Rows own_rows(own_row, job.w);
    const unsigned own_run = warp % kSplit * (kWarpColumns / kRun) |
                             lane % 4 / D::kPartner * 2 * D::kPartner | lane % D::kPartner;
    float* const own_sums = of_warp[warp % kSplit][0] + own_row + lane % 2 * 8;
#pragma unroll 1
    for (int step = 0; step < args.steps; ++step) {
      const bool has_columns =
          (step * kSplit + warp % kSplit) * kWarpColumns < static_cast<int>(job.w.columns);
      RunOfX<D, T, kTokens> x[2];
#pragma unroll 1
      for (int row = 0; row < job.rows; row += kRows) {
        const uint8_t* const stage = feed.take(copier);
        const uint8_t* const tile = stage + Copier::kWeightsAt;
        float sums[2][kTokens] = {};
        if (has_columns) {
#pragma unroll
          for (int i = 0; i < 2 && (row == 0 || !kOnTensorCores<T>); ++i) {
            x[i].read(reinterpret_cast<const T*>(stage) + (own_run + i * D::kPartner) * kRun,
                      Copier::X::kPitch / sizeof(T));
          }
#pragma unroll
          for (int i = 0; i < 2; ++i) {
            const unsigned run = own_run | i * D::kPartner;
            x[i].add_products(sums, {D::fetch(own_rows.at(tile, 0, step), run),
                                     D::fetch(own_rows.at(tile, 1, step), run)});
          }
        }
        feed.give_back();
#pragma unroll
        for (int token = 0; token < kTokens; ++token) {
          const float sum = sum_of_own_row(sums[0][token], sums[1][token]);
          float& total = own_sums[token * kMostTiles * kRows + row];
          if (lane % 4 < 2) total = step == 0 ? sum : total + sum;
        }
      }
    }
  }

  static void store(const Job<T, kTokens>& job, int64_t stride, const Sums& of_warp) {
    constexpr int kLanes = kThreads / kTokens;
    const int token = threadIdx.x / kLanes;
#pragma unroll 1
    for (int row = threadIdx.x % kLanes; row < job.rows && token < job.tokens; row += kLanes) {
      float sum = 0;
#pragma unroll
      for (const auto& part : of_warp) sum += part[token][row];
      job.out[token * stride + row] = narrow<T>(sum);
    }
  }
};

template <class Copier, int kFeeders, int kReaders>
__forceinline__ auto feed_for(uint8_t* memory, int stages) {
  if constexpr (kFeeders > 0) {
    return RingFeed<Copier, kFeeders, kReaders>(memory, stages);
  } else {
    return OwnFeed<Copier>(memory, stages);
  }
}

template <int kWarps, int kFeeders>
inline constexpr int kBlocksAtOnce = kFeeders > 0 ? 1 : kResidentWarps / kWarps;

/// A block takes every so many jobs. Feeders run ahead into the next.
template <class D, class T, int kTokens, int kWarps, int kSplit, int kFeeders>
__global__ __launch_bounds__(
    (kFeeders + kWarps) * kWarp,
    kBlocksAtOnce<kWarps, kFeeders>) void matvec(const __grid_constant__ MatvecArgs args) {
  using Team = Readers<D, T, kTokens, kWarps, kSplit, kFeeders>;
  using Tile = typename Team::Tile;
  extern __shared__ uint4 stages[];
  __shared__ typename Team::Sums of_warp;
  auto feed = feed_for<typename Team::Copier, kFeeders, kWarps>(reinterpret_cast<uint8_t*>(stages),
                                                                args.stages);
  const auto for_each_job = [&](bool copies, auto work) {
    const bool gathered = args.products.gathered;
    if (gathered) await_inputs();
#pragma unroll 1
    for (unsigned number = blockIdx.x; number < args.jobs; number += gridDim.x) {
      const Job<T, kTokens> job(args, number);
      typename Team::Copier copier(args, job);
      if (!gathered && number == blockIdx.x) {
#pragma unroll 1
        for (int row = Tile::own_row(); copies && row < min(job.rows, args.early_rows);
             row += Tile::kRows)
          Tile::prefetch(job.w.from_row(row), args.early_columns);
        await_inputs();
      }
      work(job, copier);
    }
  };
  if constexpr (kFeeders > 0) {
    if (threadIdx.x >= Team::kThreads) {
      for_each_job(true, [&](const auto&, auto& copier) { feed.feed(copier); });
      return feed.finish();
    }
  }
  for_each_job(kFeeders == 0, [&](const auto& job, auto& copier) {
    feed.start(copier);
    Team::multiply(args, job, feed, copier, of_warp);
    Team::meet();
    Team::store(job, args.products.n, of_warp);
    if (args.jobs > gridDim.x) Team::meet();
  });
}

}  // namespace brazen::cuda
