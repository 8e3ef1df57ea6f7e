#pragma once

// Codes of 4 bits, from shared memory to the tensor cores in under two instructions a pair. Lanes
// 4g to 4g + 3 each hold a quarter of every run in rows g and g + 8, so one `mma` meets only one
// scale.
//
// `Quarters<D>` is made from a warp's 16 rows of 256 columns, and has:
//
//   pair<T>(row, run, i)   Two of the lane's eight codes, as `Lifted` gives them.
//   kZero                  The code whose level is 0.
//   x_of(run, quarter)     The eight values of x that they meet, from the start of their run.
//   arranged(x, i)         The two of those that go with pair `i`.
//   kLineLength            So many values in a row are sure to share a scale and a bias.

#include "cuda/kernels/mma/fragment.cuh"
#include "cuda/kernels/quant/decoders.cuh"
#include "cuda/kernels/quant/few_rows_args.h"

namespace brazen::cuda {

inline constexpr int kWarpRuns = kWarpColumns / kRun;

/// Turns each code into (kOffset + code) / kUnit, by putting it in the mantissa of 1/8.
template <class T>
struct Lifted {
  static constexpr int kPlace = kIs<T, Half> ? 4 : 0, kOffset = 1 << (kMantissaBits<T> - kPlace);
  static constexpr int kUnit = 8 * kOffset;

  /// Nibble `number` of each half of a word.
  static uint32_t pair(uint32_t word, int number) {
    constexpr uint32_t kMask = 15 * kEachHalf, kBase = constant_pair<T>(1, -3);
    const uint32_t bytes = word >> 8 * (number / 2);
    if (number % 2 * 4 != kPlace) {
      // Read as a half type, a byte counts subnormals. A product leaves the integer unit free.
      constexpr uint32_t kFactor = constant_pair<T>(1, kExponentBias<T> + 2 * kPlace - 8);
      return fma_pair<T>(bytes & kMask << (4 - kPlace), kFactor, kBase);
    }
    return and_or(bytes, kMask << kPlace, kBase);
  }
};

using EightValues = Words<4, 16>;

/// The low (0) or the high (1) value of each word.
__forceinline__ uint32_t halves_of(uint32_t first, uint32_t second, int which) {
  return prmt(first, second, which == 0 ? 0x5410 : 0x7632);
}

template <class D>
struct Quarters;

/// Lane 4g + t's line t + 4 * `own` of row g + 8 * `row`, as the decoder gives it.
template <class D>
__forceinline__ Line decoded_line(const Packed& w, int own, int row) {
  const unsigned lane = threadIdx.x % kWarp;
  const unsigned run = (4 * own | lane % 4) * (Quarters<D>::kLineLength / kRun);
  return D::line(D::fetch(w.from_row(lane / 4 + 8 * row), run), 0);
}

template <int kGroup, class Scale>
struct Quarters<Affine<4, kGroup, Scale>> {
  static constexpr int kLineLength = kGroup < 64 ? kGroup : 64;
  static constexpr int kZero = 0;

  Quarters(const uint8_t* rows, int pitch) {
    const int lane = threadIdx.x % kWarp;
    const uint32_t own = shared_address(rows) + lane % 16 * pitch + lane / 16 * 16;
#pragma unroll
    for (int i = 0; i < kWarpRuns / 2; ++i) ldmatrix(words[i], own + 32 * i);
  }
  template <class T>
  uint32_t pair(int row, int run, int i) const {
    return Lifted<T>::pair(words[run / 2][run % 2 * 2 + row], i);
  }
  static EightValues x_of(const uint16_t* run, int quarter) {
    return EightValues(run + 8 * quarter);
  }
  static uint32_t arranged(const EightValues& x, int i) {
    return halves_of(x[i / 2], x[i / 2 + 2], i % 2);
  }

  uint32_t words[kWarpRuns / 2][4];
};

template <>
struct Quarters<Q4K> {
  static constexpr int kLineLength = kRun;
  static constexpr int kZero = 0;

  Quarters(const uint8_t* rows, int pitch) {
    const int lane = threadIdx.x % kWarp;
#pragma unroll
    for (int i = 0; i < kWarpRuns; ++i) {
      const auto* block =
          reinterpret_cast<const Q4K::Block*>(rows + (lane / 4 + i % 2 * 8) * pitch);
      words[i] = Words<2, 8>(block->codes + i / 2 * 32 + lane % 4 * 8);
    }
  }
  template <class T>
  uint32_t pair(int row, int run, int i) const {
    return Lifted<T>::pair(words[run / 2 * 2 + row][i / 2], i % 2 * 2 + run % 2);
  }
  static EightValues x_of(const uint16_t* run, int quarter) {
    return EightValues(run + 8 * quarter);
  }
  static uint32_t arranged(const EightValues& x, int i) {
    return halves_of(x[i / 2 * 2], x[i / 2 * 2 + 1], i % 2);
  }

  Words<2, 8> words[kWarpRuns];
};

/// Unpacks both rows' fields at once, one in each half of a word. As a Half, that counts
/// subnormals.
template <>
__forceinline__ Line decoded_line<Q4K>(const Packed& w, int own, int row) {
  const unsigned lane = threadIdx.x % kWarp;
  const Words<4, 16> headers[] = {Words<4, 16>(w.from_row(lane / 4).codes),
                                  Words<4, 16>(w.from_row(lane / 4 + 8).codes)};
  const auto field = [&](int word, int up, uint32_t mask) {
    return prmt(headers[0][word], headers[1][word], 0x4400 + lane % 4 * 0x1111) << up &
           mask * kEachHalf;
  };
  // Those of the later lines come out 4 and 16 times too large, which saves shifts to the right.
  const uint32_t scales = own == 0 ? field(1, 0, 0x3f) : field(1, 0, 0xc0) | field(3, 2, 0x3c);
  const uint32_t minimums = own == 0 ? field(2, 0, 0x3f) : field(2, 2, 0x300) | field(3, 0, 0xf0);
  const uint32_t units = headers[row][0];
  return {half_at(units) * (own == 0 ? 0x1p24F : 0x1p22F) * half_at(scales, row),
          half_at(units, 1) * (own == 0 ? -0x1p24F : -0x1p20F) * half_at(minimums, row)};
}

/// Q4_0 and Q4_1.
template <class Block, bool kBiased>
struct Quarters<Nibbles<Block, 4, kBiased>> {
  static constexpr int kLineLength = kRun;
  static constexpr int kZero = kBiased ? 0 : 8;

  Quarters(const uint8_t* rows, int pitch) {
    const int lane = threadIdx.x % kWarp;
#pragma unroll
    for (int i = 0; i < 2 * kWarpRuns; ++i) {
      const int at = (i / 2 + 1) * sizeof(Block) - 16;
      const auto* word = reinterpret_cast<const uint32_t*>(rows + (lane / 4 + i % 2 * 8) * pitch) +
                         at / 4 + lane % 4;
      words[i] = at % 4 == 0 ? word[0] : prmt(word[0], word[1], 0x5432);
    }
  }
  template <class T>
  uint32_t pair(int row, int run, int i) const {
    return Lifted<T>::pair(words[2 * run + row], i % 2 * 2 + i / 2);
  }
  static EightValues x_of(const uint16_t* run, int quarter) {
    const Words<2, 8> halves[] = {Words<2, 8>(run + 4 * quarter),
                                  Words<2, 8>(run + 4 * quarter + 16)};
    return bit_cast<EightValues>(halves);
  }
  static uint32_t arranged(const EightValues& x, int i) { return Quarters<Q4K>::arranged(x, i); }

  uint32_t words[2 * kWarpRuns];
};

}  // namespace brazen::cuda
