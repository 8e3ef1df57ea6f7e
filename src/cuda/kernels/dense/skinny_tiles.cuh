#pragma once

// Tiles for products with one short length, as in decoding and in low-rank adapters. Their time is
// that of one pass over the large matrix, so it goes straight to or from registers. See fetch.cuh;
// but these take only a DepthRange, and the first two only factors whose packs are whole and
// aligned.

#include "cuda/kernels/dense/fetch.cuh"

namespace brazen::cuda {

template <class A, class B, int kTileRows, int kTileColumns>
struct SkinnyTile {
  using Left = typename A::Element;
  using Right = typename B::Element;
  static constexpr int kRows = kTileRows, kColumns = kTileColumns;
  static constexpr int kThreads = kSkinnyThreads, kWarps = kThreads / kWarp, kLeastBlocks = 4;
};

/// A line that the tile lacks reads the first instead, so that loops need no test.
template <class Lines>
__forceinline__ auto line_or_first(Lines lines, int line) {
  const auto start = lines(line);
  return start != nullptr ? start : lines(0);
}

/// Sums each value over the warp. At each step a lane keeps half of its values and gives away the
/// others, so lane l ends with those from l * kCount / 32 on, in its first places.
template <int kCount, int kMask = kWarp / 2>
__forceinline__ void share_out_sums(float* values) {
  if constexpr (kCount == 1) {
    values[0] = warp_sum<2 * kMask>(values[0]);
  } else {
    const bool is_upper = threadIdx.x & kMask;
#pragma unroll
    for (int i = 0; i < kCount / 2; ++i) {
      const float low = values[i], high = values[kCount / 2 + i];
      values[i] = (is_upper ? high : low) + shuffle_xor(is_upper ? low : high, kMask);
    }
    if constexpr (kMask > 1) share_out_sums<kCount / 2, kMask / 2>(values);
  }
}

/// For factors that are dense in depth. Every thread has all the sums, over its share of the depth.
template <class A, class B, int kRows, int kColumns>
struct DotTile : SkinnyTile<A, B, kRows, kColumns> {
  using Base = SkinnyTile<A, B, kRows, kColumns>;
  using Base::kThreads, Base::kWarps, typename Base::Left, typename Base::Right;
  static constexpr int kLeastBlocks = kRows * kColumns > 32 ? 3 : 4;

  static __forceinline__ void run(const Operands&, auto rows, auto columns, DepthRange depth,
                                  auto emit) {
    constexpr int kPack = sizeof(Left) + sizeof(Right) == 4 ? 8 : 4, kSums = kRows * kColumns;
    constexpr int kRunsAcross = kColumns / kRun;
    __shared__ alignas(16) float of_warp[kWarps][kSums];
    const Left* left_lines[kRows];
    const Right* right_lines[kColumns];
#pragma unroll
    for (int i = 0; i < kRows; ++i) left_lines[i] = line_or_first(rows, i);
#pragma unroll
    for (int j = 0; j < kColumns; ++j) right_lines[j] = line_or_first(columns, j);
    float sums[kSums] = {};
#pragma unroll(kSums <= 16 ? 2 : 1)
    for (int64_t k = depth.begin + threadIdx.x * kPack; k < depth.end; k += kThreads * kPack) {
      Pack<Left, kPack> left[kRows];
      Pack<Right, kPack> right[kColumns];
#pragma unroll
      for (int i = 0; i < kRows; ++i) left[i] = load_pack<kPack>(left_lines[i] + k);
#pragma unroll
      for (int j = 0; j < kColumns; ++j) right[j] = load_pack<kPack>(right_lines[j] + k);
#pragma unroll
      for (int at = 0; at < kSums * kPack; ++at) {
        const int sum = at / kPack;
        sums[sum] +=
            widen(left[sum / kColumns][at % kPack]) * widen(right[sum % kColumns][at % kPack]);
      }
    }
    share_out_sums<kSums>(sums);
    const int place = threadIdx.x % kWarp * kSums;
#pragma unroll
    for (int i = 0; i * kWarp < kSums; ++i) {
      if (place % kWarp == 0) of_warp[threadIdx.x / kWarp][place / kWarp + i] = sums[i];
    }
    __syncthreads();
    if (threadIdx.x * kRun >= kSums) return;
    Run<float> total = {};
#pragma unroll
    for (int at = 0; at < kWarps * kRun; ++at) {
      total[at % kRun] += of_warp[at / kRun][threadIdx.x * kRun + at % kRun];
    }
    emit(threadIdx.x / kRunsAcross, threadIdx.x % kRunsAcross * kRun, total);
  }
};

/// For factors that are dense across their lines. Each lane has one run of the tile's long side and
/// all of its short side, and the warps share out the depth.
template <class A, class B, int kRows, int kColumns>
struct OuterTile : SkinnyTile<A, B, kRows, kColumns> {
  using Base = SkinnyTile<A, B, kRows, kColumns>;
  using Base::kWarps;
  static constexpr bool kIsTall = kRows > kColumns;
  static constexpr int kRank = kIsTall ? kColumns : kRows;
  using Sums = float[kRun][kRank];

  static __forceinline__ void run(const Operands& operands, auto rows, auto columns,
                                  DepthRange depth, auto emit) {
    __shared__ Run<float> of_warp[kWarps][kRank][kWarp];
    const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
    const int64_t strides[] = {operands.factors[0].strides[1], operands.factors[1].strides[1]};
    Sums sums = {};
    if constexpr (kIsTall) {
      add_up(sums, rows, strides[0], columns, strides[1], depth, of_warp[warp][0]);
    } else {
      add_up(sums, columns, strides[1], rows, strides[0], depth, of_warp[warp][0]);
    }
#pragma unroll
    for (int run = 0; run < kRank; ++run) {
      Run<float> values;
#pragma unroll
      for (int i = 0; i < kRun; ++i) {
        values[i] = kIsTall ? sums[run % kRun][run / kRun * kRun + i] : sums[i][run];
      }
      of_warp[warp][run][lane] = values;
    }
    __syncthreads();
#pragma unroll 1
    for (int run = warp; run < kRank; run += kWarps) {
      Run<float> total = {};
#pragma unroll
      for (int at = 0; at < kWarps * kRun; ++at)
        total[at % kRun] += of_warp[at / kRun][run][lane][at % kRun];
      emit(kIsTall ? lane * kRun + run % kRun : run, kIsTall ? run / kRun * kRun : lane * kRun,
           total);
    }
  }

 private:
  /// At each step the warp loads one run of the small factor for each lane, and shares them.
  static __forceinline__ void add_up(Sums& sums, auto long_lines, int64_t long_stride,
                                     auto short_lines, int64_t short_stride, DepthRange depth,
                                     Run<float>* shared) {
    constexpr int kRuns = kRank / kRun, kStep = kWarp / kRuns;
    const int lane = threadIdx.x % kWarp;
    const auto* large = line_or_first(long_lines, lane * kRun);
    const float* small = line_or_first(short_lines, lane % kRuns * kRun);
    using Loaded = decltype(load_pack<kRun>(large));
    for (int64_t k = depth.begin + threadIdx.x / kWarp * kStep; k < depth.end;
         k += kWarps * kStep) {
      const int length = depth.end - k < kStep ? depth.end - k : kStep;
      Loaded loaded[kStep];
#pragma unroll
      for (int i = 0; i < kStep; ++i)
        loaded[i] = i < length ? load_pack<kRun>(large + (k + i) * long_stride) : Loaded{};
      shared[lane] = lane / kRuns < length
                         ? load_pack<kRun>(small + (k + lane / kRuns) * short_stride)
                         : Run<float>{};
      __syncwarp();
#pragma unroll
      for (int run = 0; run < kWarp; ++run) {
        const Run<float> factors = load_pack<kRun>(shared[run].items);
#pragma unroll
        for (int at = 0; at < kRun * kRun; ++at) {
          sums[at / kRun][run % kRuns * kRun + at % kRun] +=
              widen(loaded[run / kRuns][at / kRun]) * factors[at % kRun];
        }
      }
      __syncwarp();
    }
  }
};

/// For a depth of at most kDepth. A thread keeps one run of b's columns, and goes down the rows.
template <class A, class B, int kRows, int kDepth>
struct ShallowTile : SkinnyTile<A, B, kRows, kSkinnyThreads * kRun> {
  static __forceinline__ void run(const Operands& operands, auto rows, auto columns,
                                  DepthRange depth, auto emit) {
    __shared__ alignas(16) float left[kRows][kDepth];
    const auto element = [&](int side, const auto* line, int k) -> float {
      return line != nullptr && k < depth.end ? widen(line[k * operands.factors[side].strides[1]])
                                              : 0;
    };
#pragma unroll
    for (int at = threadIdx.x; at < kRows * kDepth; at += kSkinnyThreads) {
      left[at / kDepth][at % kDepth] = element(0, rows(at / kDepth), at % kDepth);
    }
    const int column = threadIdx.x * kRun;
    float right[kRun][kDepth];
#pragma unroll
    for (int at = 0; at < kRun * kDepth; ++at) {
      right[at / kDepth][at % kDepth] = element(1, columns(column + at / kDepth), at % kDepth);
    }
    __syncthreads();
#pragma unroll 4
    for (int row = 0; row < kRows; ++row) {
      const Pack<float, kDepth> factors = load_pack<kDepth>(left[row]);
      Run<float> sums = {};
#pragma unroll
      for (int at = 0; at < kRun * kDepth; ++at)
        sums[at % kRun] += factors[at / kRun] * right[at % kRun][at / kRun];
      emit(row, column, sums);
    }
  }
};

}  // namespace brazen::cuda
