#pragma once

// A lane's products of one run, in each of two rows of weights, with a few rows of x, or tokens.
// Lanes 4g to 4g + 3 hold different runs of rows g and g + 8. No weight is rounded.

#include "cuda/kernels/quant/decoders.cuh"
#include "cuda/kernels/tensor_core.cuh"
#include "cuda/kernels/threads.cuh"

namespace brazen::cuda {

/// Stands for the part of x that a lane must leave out. A choice of address costs less than a
/// choice of each value.
__device__ const uint4 kZeroRun[kRun * sizeof(float) / sizeof(uint4)] = {};

/// The rows of x that one lane reads: all of them, or on tensor cores at most one of each two.
template <class T, int kTokens>
struct Tokens {
  static constexpr bool kOnTensorCores = kIs<T, Half> || (kIs<T, BFloat> && __CUDA_ARCH__ >= 800);
  static constexpr int kRows = kOnTensorCores ? (kTokens + 1) / 2 : kTokens;

  Tokens(const T* first, int64_t stride, int count, int columns) {
    const int lane = threadIdx.x % kWarp;
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const int token = kOnTensorCores ? 2 * i + lane / 4 % 2 : i;
      rows[i] = first + token * stride;
      lengths[i] = token < count && (!kOnTensorCores || lane / 8 == lane % 4) ? columns : 0;
    }
  }

  /// Half of the run at `column` of one of those rows, or zeros.
  template <class D>
  const T* half_run(int row, int column, int half) const {
    const bool inside = column + (D::kGroup < kRun ? half * kRun / 2 : 0) < lengths[row];
    return (inside ? rows[row] + column : reinterpret_cast<const T*>(kZeroRun)) + half * kRun / 2;
  }

  const T* rows[kRows];
  int lengths[kRows];
};

template <int kCount, class T>
__forceinline__ Pack<T, kCount> load_global(const T* source) {
  __builtin_assume(__isGlobal(source));
  return load_pack<kCount>(source);
}

template <class D, class T, int kTokens>
__forceinline__ void add_on_float_units(float (&sums)[2][kTokens], const typename D::Raw (&raw)[2],
                                        const Tokens<T, kTokens>& x, int column) {
  constexpr int kAtOnce = 16 / sizeof(T), kHalf = kRun / 2;
#pragma unroll
  for (int at = 0; at < kRun; at += kAtOnce) {
#pragma unroll
    for (int token = 0; token < kTokens; ++token) {
      const auto xs =
          load_global<kAtOnce>(x.template half_run<D>(token, column, at / kHalf) + at % kHalf);
#pragma unroll
      for (int i = 0; i < 2 * kAtOnce; ++i) {
        sums[i % 2][token] += value_of_slot<D>(raw[i % 2], D::slot(at + i / 2)) * widen(xs[i / 2]);
      }
    }
  }
}

/// A matrix instruction sums over the four lanes of a row, but their runs have different scales. So
/// each lane gets two of the eight columns to itself, one for each of two tokens, and the other
/// lanes' part of those columns is zero. The sums then come out in the lane that has their scale.
template <class D, class T, int kTokens>
__forceinline__ void add_on_tensor_cores(float (&sums)[2][kTokens], const typename D::Raw (&raw)[2],
                                         const Tokens<T, kTokens>& x, int column) {
  constexpr int kPairs = (kTokens + 1) / 2, kSteps = kRun / 4 / D::kLines;
  constexpr uint32_t kOne = constant_pair<T>(1);
#pragma unroll
  for (int part = 0; part < D::kLines; ++part) {
    float dots[kPairs][4] = {}, totals[kPairs][4] = {};
    Pack<uint32_t, 4> xs[kPairs];
#pragma unroll
    for (int step = part * kSteps; step < (part + 1) * kSteps; ++step) {
      uint32_t levels[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) levels[i] = levels_in_order<D, T>(raw[i % 2], 2 * step + i / 2);
#pragma unroll
      for (int pair = 0; pair < kPairs; ++pair) {
        if (step % 2 == 0) {
          const T* half = x.template half_run<D>(pair, column, step / 4);
          xs[pair] = load_global<4>(reinterpret_cast<const uint32_t*>(half) + step % 4 * 2);
        }
        const uint32_t low = xs[pair][step % 2 * 2], high = xs[pair][step % 2 * 2 + 1];
        mma<T>(dots[pair], levels, low, high);
        if constexpr (D::kHasBias) mma<T>(totals[pair], {kOne, kOne, kOne, kOne}, low, high);
      }
    }
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const Line line = D::line(raw[row], part);
      const float scale = line.scale * kOrderedUnit<D, T>;
#pragma unroll
      for (int token = 0; token < kTokens; ++token) {
        sums[row][token] += scale * dots[token / 2][2 * row + token % 2];
        if constexpr (D::kHasBias) sums[row][token] += line.bias * totals[token / 2][token % 2];
      }
    }
  }
}

/// The whole warp must call this.
template <class D, class T, int kTokens>
__forceinline__ void add_run(float (&sums)[2][kTokens], const typename D::Raw (&raw)[2],
                             const Tokens<T, kTokens>& x, int column) {
  if constexpr (Tokens<T, kTokens>::kOnTensorCores) {
    add_on_tensor_cores<D>(sums, raw, x, column);
  } else {
    add_on_float_units<D>(sums, raw, x, column);
  }
}

}  // namespace brazen::cuda
