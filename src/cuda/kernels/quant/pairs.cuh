#pragma once

// Weights as pairs of a half type. Each is rounded once, to the nearest.

#include "cuda/kernels/quant/decoders.cuh"

namespace brazen::cuda {

/// Whether T holds every scale and bias of a format exactly.
template <class D, class T>
inline constexpr bool kHoldsLines = false;
template <int kBits, int kGroup, class T>
inline constexpr bool kHoldsLines<Affine<kBits, kGroup, T>, T> = true;
template <int kExponent, int kMantissa>
inline constexpr bool kHoldsLines<Microscaled<kExponent, kMantissa>, BFloat> = true;
template <class T>
inline constexpr bool kHoldsLines<Nvfp4, T> = true;
template <class Block, int kBits, bool kBiased>
inline constexpr bool kHoldsLines<Nibbles<Block, kBits, kBiased>, Half> = true;
template <>
inline constexpr bool kHoldsLines<Q8_0, Half> = true;
template <>
inline constexpr bool kHoldsLines<Iq4Nl, Half> = true;

/// A run whose lines are worked out once, which the compiler does not always see for itself.
template <class D>
class DecodedRun {
 public:
  DecodedRun() = default;
  explicit DecodedRun(const typename D::Raw& raw) : raw_(raw) {
#pragma unroll
    for (int i = 0; i < D::kLines; ++i) lines_[i] = D::line(raw, i);
  }

  float value(int slot) const {
    const Line line = lines_[slot * D::kLines / kRun];
    const float level = level_of_slot<D>(raw_, slot);
    return D::kHasBias ? fmaf(line.scale, level, line.bias) : line.scale * level;
  }

  /// Slots `2 * number` and the next.
  template <class T>
  uint32_t pair(int number) const {
    const Line line = lines_[2 * number * D::kLines / kRun];
    if constexpr (kHoldsLines<D, T>) {
      // This way needs no constant in a register, but Half has no room for its unit.
      constexpr bool kIsSubnormal = kIs<T, BFloat> && D::kHasBias;
      const float scale =
          line.scale * (kIsSubnormal ? D::Levels::template kHalvesUnit<T> : kPairUnit<D, T>);
      const uint32_t levels = kIsSubnormal ? D::Levels::template from_halves<T>(spread_pair(
                                                 D::codes(raw_, number / 2), number % 2))
                                           : levels_of_pair<D, T>(raw_, number);
      return fma_pair<T>(levels, narrow_pair<T>(scale, scale),
                         D::kHasBias ? narrow_pair<T>(line.bias, line.bias) : kSigns);
    } else if constexpr (D::kScaleBytes == 0) {
      // Read as a Half, a code counts subnormals, and widening it leaves the integer unit free. The
      // scale of a block is small enough to make up for that, and the zero is a power of two.
      const float2 codes = widen_pair<Half>(spread_pair(D::codes(raw_, number / 2), number % 2));
      const float scale = line.scale * 0x1p24F;
      const float bias = D::kHasBias ? line.bias : line.scale * -D::Levels::kZeroCode;
      return narrow_pair<T>(fmaf(scale, codes.x, bias), fmaf(scale, codes.y, bias));
    } else {
      return narrow_pair<T>(value(2 * number), value(2 * number + 1));
    }
  }

 private:
  typename D::Raw raw_;
  Line lines_[D::kLines];
};

}  // namespace brazen::cuda
