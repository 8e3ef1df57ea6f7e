#pragma once

// A lane's products of one run, in each of two rows of weights, with a few rows of x, or tokens.
// Lanes 4g to 4g + 3 hold different runs of rows g and g + 8. No weight is rounded.

#include "cuda/kernels/mma/fragment.cuh"
#include "cuda/kernels/quant/decoders.cuh"
#include "cuda/kernels/threads.cuh"

namespace brazen::cuda {

template <class T>
inline constexpr bool kOnTensorCores = kIs<T, Half> || (kIs<T, BFloat> && __CUDA_ARCH__ >= 800);

/// One run of each token. This form leaves them where they are, and uses the float units.
template <class D, class T, int kTokens>
class RunOfX {
 public:
  void read(const T* first, int stride) {
    first_ = first;
    stride_ = stride;
  }

  void add_products(float (&sums)[2][kTokens], const typename D::Raw (&raw)[2]) const {
    constexpr int kAtOnce = 16 / sizeof(T);
#pragma unroll
    for (int at = 0; at < kRun; at += kAtOnce) {
      float values[2 * kAtOnce];
#pragma unroll
      for (int i = 0; i < 2 * kAtOnce; ++i)
        values[i] = value_of_slot<D>(raw[i % 2], D::slot(at + i / 2));
#pragma unroll
      for (int token = 0; token < kTokens; ++token) {
        const auto xs = load_pack<kAtOnce>(first_ + token * stride_ + at);
#pragma unroll
        for (int i = 0; i < 2 * kAtOnce; ++i) sums[i % 2][token] += values[i] * widen(xs[i / 2]);
      }
    }
  }

 private:
  const T* first_;
  int stride_;
};

/// This form keeps them in registers, and the whole warp must use it together.
///
/// A matrix instruction sums over the four lanes of a row, but their runs have different scales. So
/// each lane gets two of the eight columns to itself, one for each of two tokens, and the other
/// lanes' part of those columns is zero. The sums then come out in the lane that has their scale.
template <class D, class T, int kTokens>
  requires kOnTensorCores<T>
class RunOfX<D, T, kTokens> {
 public:
  void read(const T* first, int stride) {
    constexpr uint32_t kOne = constant_pair<T>(1);
    const int token = threadIdx.x / 4 % 2;
    const bool owns_column = threadIdx.x / 8 % 4 == threadIdx.x % 4 && token < kTokens;
#pragma unroll
    for (int pair = 0; pair < kPairs; ++pair) {
      words_[pair] = {};
      if (owns_column) words_[pair] = RunWords(first + (2 * pair + token) * stride);
#pragma unroll
      for (int part = 0; D::kHasBias && part < D::kLines; ++part) {
        float totals[4] = {};
#pragma unroll
        for (int step = part * kSteps; step < (part + 1) * kSteps; ++step)
          mma<T>(totals, {kOne, kOne, kOne, kOne}, words_[pair][2 * step],
                 words_[pair][2 * step + 1]);
        totals_[part][2 * pair] = totals[0];
        totals_[part][2 * pair + 1] = totals[1];
      }
    }
  }

  void add_products(float (&sums)[2][kTokens], const typename D::Raw (&raw)[2]) const {
#pragma unroll
    for (int part = 0; part < D::kLines; ++part) {
      float dots[kPairs][4] = {};
#pragma unroll
      for (int step = part * kSteps; step < (part + 1) * kSteps; ++step) {
        uint32_t levels[4];
#pragma unroll
        for (int i = 0; i < 4; ++i) levels[i] = levels_in_order<D, T>(raw[i % 2], 2 * step + i / 2);
#pragma unroll
        for (int pair = 0; pair < kPairs; ++pair)
          mma<T>(dots[pair], levels, words_[pair][2 * step], words_[pair][2 * step + 1]);
      }
#pragma unroll
      for (int row = 0; row < 2; ++row) {
        const Line line = D::line(raw[row], part);
        const float scale = line.scale * kOrderedUnit<D, T>;
#pragma unroll
        for (int token = 0; token < kTokens; ++token) {
          sums[row][token] += scale * dots[token / 2][2 * row + token % 2];
          if constexpr (D::kHasBias) sums[row][token] += line.bias * totals_[part][token];
        }
      }
    }
  }

 private:
  static constexpr int kPairs = (kTokens + 1) / 2, kSteps = kRun / 4 / D::kLines;
  using RunWords = Words<kRun / 2, 16>;

  RunWords words_[kPairs];
  float totals_[D::kLines][2 * kPairs];  ///< Of x, which is what a bias multiplies.
};

}  // namespace brazen::cuda
