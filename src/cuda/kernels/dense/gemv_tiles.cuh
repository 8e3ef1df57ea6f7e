#pragma once

// Tiles for products with one short length, as in decoding and in low-rank adapters. Their time is
// that of one pass over the large matrix, so it goes straight to or from registers. See loader.cuh;
// but these take only a KRange, and the first two only operands whose packs are whole and aligned.

#include "cuda/kernels/dense/loader.cuh"

namespace brazen::cuda {

using Vector = Pack<float, kVector>;

template <class A, class B, int kTileM, int kTileN>
struct GemvTile {
  using Left = typename A::Element;
  using Right = typename B::Element;
  static constexpr int kM = kTileM, kN = kTileN;
  static constexpr int kThreads = kGemvTileThreads, kWarps = kThreads / kWarp, kLeastBlocks = 4;
};

/// A row that the tile lacks reads the first instead, so that loops need no test.
__forceinline__ auto row_or_first(auto rows, int row) {
  const auto start = rows(row);
  return start != nullptr ? start : rows(0);
}

/// Sums each value over the warp. At each step a lane keeps half of its values and gives away the
/// others, so lane l ends with those from l * kCount / 32 on, in its first places.
template <int kCount, int kMask = kWarp / 2>
__forceinline__ void reduce_scatter(float* values) {
  if constexpr (kCount == 1) {
    values[0] = warp_sum<2 * kMask>(values[0]);
  } else {
    const bool is_upper = threadIdx.x & kMask;
#pragma unroll
    for (int i = 0; i < kCount / 2; ++i) {
      const float low = values[i], high = values[kCount / 2 + i];
      values[i] = (is_upper ? high : low) + shuffle_xor(is_upper ? low : high, kMask);
    }
    if constexpr (kMask > 1) reduce_scatter<kCount / 2, kMask / 2>(values);
  }
}

/// For K-major operands. Every thread has all the sums, over its share of k.
template <class A, class B, int kM, int kN>
struct DotTile : GemvTile<A, B, kM, kN> {
  using Base = GemvTile<A, B, kM, kN>;
  using Base::kThreads, Base::kWarps, typename Base::Left, typename Base::Right;
  static constexpr int kLeastBlocks = kM * kN > 32 ? 3 : 4;

  static __forceinline__ void run(const GemmProblem&, auto a, auto b, KRange range, auto epilogue) {
    constexpr int kPack = sizeof(Left) + sizeof(Right) == 4 ? 8 : 4, kSums = kM * kN;
    constexpr int kVectorsAcross = kN / kVector;
    __shared__ alignas(16) float of_warp[kWarps][kSums];
    const Left* left_rows[kM];
    const Right* right_rows[kN];
#pragma unroll
    for (int i = 0; i < kM; ++i) left_rows[i] = row_or_first(a, i);
#pragma unroll
    for (int j = 0; j < kN; ++j) right_rows[j] = row_or_first(b, j);
    float sums[kSums] = {};
#pragma unroll(kSums <= 32 ? 2 : 1)
    for (int64_t k = range.begin + threadIdx.x * kPack; k < range.end; k += kThreads * kPack) {
      Pack<Left, kPack> left[kM];
      Pack<Right, kPack> right[kN];
#pragma unroll
      for (int i = 0; i < kM; ++i) left[i] = load_pack<kPack>(left_rows[i] + k);
#pragma unroll
      for (int j = 0; j < kN; ++j) right[j] = load_pack<kPack>(right_rows[j] + k);
#pragma unroll
      for (int at = 0; at < kSums * kPack; ++at) {
        const int sum = at / kPack;
        sums[sum] += widen(left[sum / kN][at % kPack]) * widen(right[sum % kN][at % kPack]);
      }
    }
    reduce_scatter<kSums>(sums);
    const int place = threadIdx.x % kWarp * kSums;
#pragma unroll
    for (int i = 0; i * kWarp < kSums; ++i) {
      if (place % kWarp == 0) of_warp[threadIdx.x / kWarp][place / kWarp + i] = sums[i];
    }
    __syncthreads();
    if (threadIdx.x * kVector >= kSums) return;
    Vector total = {};
#pragma unroll
    for (int at = 0; at < kWarps * kVector; ++at) {
      total[at % kVector] += of_warp[at / kVector][threadIdx.x * kVector + at % kVector];
    }
    epilogue(threadIdx.x / kVectorsAcross, threadIdx.x % kVectorsAcross * kVector, total);
  }
};

/// For MN-major operands. Each lane has one vector of the tile's long side and all of its short
/// side, and the warps share out k.
template <class A, class B, int kM, int kN>
struct OuterTile : GemvTile<A, B, kM, kN> {
  using Base = GemvTile<A, B, kM, kN>;
  using Base::kWarps;
  static constexpr bool kIsTall = kM > kN;
  static constexpr int kRank = kIsTall ? kN : kM;
  using Sums = float[kVector][kRank];

  static __forceinline__ void run(const GemmProblem& problem, auto a, auto b, KRange range,
                                  auto epilogue) {
    __shared__ Vector of_warp[kWarps][kRank][kWarp];
    const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
    const int64_t strides[] = {problem.operands[0].strides[1], problem.operands[1].strides[1]};
    Sums sums = {};
    if constexpr (kIsTall) {
      add_up(sums, a, strides[0], b, strides[1], range, of_warp[warp][0]);
    } else {
      add_up(sums, b, strides[1], a, strides[0], range, of_warp[warp][0]);
    }
#pragma unroll
    for (int vector = 0; vector < kRank; ++vector) {
      Vector values;
#pragma unroll
      for (int i = 0; i < kVector; ++i) {
        values[i] =
            kIsTall ? sums[vector % kVector][vector / kVector * kVector + i] : sums[i][vector];
      }
      of_warp[warp][vector][lane] = values;
    }
    __syncthreads();
#pragma unroll 1
    for (int vector = warp; vector < kRank; vector += kWarps) {
      Vector total = {};
#pragma unroll
      for (int at = 0; at < kWarps * kVector; ++at)
        total[at % kVector] += of_warp[at / kVector][vector][lane][at % kVector];
      epilogue(kIsTall ? lane * kVector + vector % kVector : vector,
               kIsTall ? vector / kVector * kVector : lane * kVector, total);
    }
  }

 private:
  /// At each step the warp loads one vector of the small operand for each lane, and shares them.
  static __forceinline__ void add_up(Sums& sums, auto long_rows, int64_t long_stride,
                                     auto short_rows, int64_t short_stride, KRange range,
                                     Vector* shared) {
    constexpr int kVectors = kRank / kVector, kStep = kWarp / kVectors;
    const int lane = threadIdx.x % kWarp;
    const auto* large = row_or_first(long_rows, lane * kVector);
    const float* small = row_or_first(short_rows, lane % kVectors * kVector);
    using Loaded = decltype(load_pack<kVector>(large));
    for (int64_t k = range.begin + threadIdx.x / kWarp * kStep; k < range.end;
         k += kWarps * kStep) {
      const int length = range.end - k < kStep ? range.end - k : kStep;
      Loaded loaded[kStep];
#pragma unroll
      for (int i = 0; i < kStep; ++i)
        loaded[i] = i < length ? load_pack<kVector>(large + (k + i) * long_stride) : Loaded{};
      shared[lane] = lane / kVectors < length
                         ? load_pack<kVector>(small + (k + lane / kVectors) * short_stride)
                         : Vector{};
      __syncwarp();
#pragma unroll
      for (int vector = 0; vector < kWarp; ++vector) {
        const Vector factors = load_pack<kVector>(shared[vector].items);
#pragma unroll
        for (int at = 0; at < kVector * kVector; ++at) {
          sums[at / kVector][vector % kVectors * kVector + at % kVector] +=
              widen(loaded[vector / kVectors][at / kVector]) * factors[at % kVector];
        }
      }
      __syncwarp();
    }
  }
};

/// For a k of at most kK. A thread keeps one vector of the output's columns, and goes down the
/// rows.
template <class A, class B, int kM, int kK>
struct ShallowTile : GemvTile<A, B, kM, kGemvTileThreads * kVector> {
  static __forceinline__ void run(const GemmProblem& problem, auto a, auto b, KRange range,
                                  auto epilogue) {
    __shared__ alignas(16) float left[kM][kK];
    const auto element = [&](int side, const auto* row, int k) -> float {
      return row != nullptr && k < range.end ? widen(row[k * problem.operands[side].strides[1]])
                                             : 0;
    };
#pragma unroll
    for (int at = threadIdx.x; at < kM * kK; at += kGemvTileThreads) {
      left[at / kK][at % kK] = element(0, a(at / kK), at % kK);
    }
    const int column = threadIdx.x * kVector;
    float right[kVector][kK];
#pragma unroll
    for (int at = 0; at < kVector * kK; ++at) {
      right[at / kK][at % kK] = element(1, b(column + at / kK), at % kK);
    }
    __syncthreads();
#pragma unroll 4
    for (int row = 0; row < kM; ++row) {
      const Pack<float, kK> factors = load_pack<kK>(left[row]);
      Vector sums = {};
#pragma unroll
      for (int at = 0; at < kVector * kK; ++at)
        sums[at % kVector] += factors[at / kVector] * right[at % kVector][at / kVector];
      epilogue(row, column, sums);
    }
  }
};

}  // namespace brazen::cuda
