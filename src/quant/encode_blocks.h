#pragma once

// For each GGUF type that has an encoder: which numbers its block holds, and where they go. The
// inverse of blocks.h.

#include "quant/encode_fit.h"

namespace brazen::quant {

/// Fills zeroed planes with bits `shift` and up of each field plus `bias`.
template <int kBits, int kWidth, int kCount, class Field>
void put_planes(Planes<kBits, kWidth, kCount>& planes, const Field* fields, int shift = 0,
                int bias = 0) {
  constexpr int kPlanes = 8 / kBits;
  for (int row = 0; row < kCount / kPlanes; row += kWidth) {
    for (int plane = 0; plane < kPlanes; ++plane) {
      for (int i = 0; i < kWidth; ++i) {
        planes.bytes[row + i] |= (((*fields++ + bias) >> shift) & ((1 << kBits) - 1))
                                 << (plane * kBits);
      }
    }
  }
}

/// The K types store a minimum that is subtracted.
inline HalfBits minimum_of(const Fit& fit) { return half_bits(0 - from_half(fit.bias)); }

inline void pack(const Fit& fit, BlockQ4_0& block) {
  block.scale = fit.scale;
  put_planes(block.codes, fit.codes);
}

inline void pack(const Fit& fit, BlockQ4_1& block) {
  block.scale = fit.scale;
  block.bias = fit.bias;
  put_planes(block.codes, fit.codes);
}

inline void pack(const Fit& fit, BlockQ5_0& block) {
  block.scale = fit.scale;
  put_planes(block.high, fit.codes, 4);
  put_planes(block.low, fit.codes);
}

inline void pack(const Fit& fit, BlockQ5_1& block) {
  block.scale = fit.scale;
  block.bias = fit.bias;
  put_planes(block.high, fit.codes, 4);
  put_planes(block.low, fit.codes);
}

inline void pack(const Fit& fit, BlockQ8_0& block) {
  block.scale = fit.scale;
  for (int i = 0; i < 32; ++i) block.codes[i] = static_cast<signed char>(fit.codes[i] - 127);
}

inline void pack(const Fit& fit, BlockQ2K& block) {
  block.scale = fit.scale;
  block.minimum = minimum_of(fit);
  for (int p = 0; p < 16; ++p) block.parts[p] = fit.multipliers[p] | fit.bias_multipliers[p] << 4;
  put_planes(block.codes, fit.codes);
}

inline void pack(const Fit& fit, BlockQ3K& block) {
  block.scale = fit.scale;
  put_planes(block.parts_high, fit.multipliers, 4, 32);
  put_planes(block.parts_low, fit.multipliers, 0, 32);
  put_planes(block.high, fit.codes, 2);
  put_planes(block.low, fit.codes);
}

inline void pack(const Fit& fit, PartsHeader& header) {
  header.scale = fit.scale;
  header.minimum = minimum_of(fit);
  const int* scales = fit.multipliers;
  const int* minimums = fit.bias_multipliers;
  for (int p = 0; p < 4; ++p) {
    header.scales[p] = scales[p] | (scales[p + 4] >> 4) << 6;
    header.minimums[p] = minimums[p] | (minimums[p + 4] >> 4) << 6;
    header.rest[p] = (scales[p + 4] & 15) | (minimums[p + 4] & 15) << 4;
  }
}

inline void pack(const Fit& fit, BlockQ4K& block) {
  pack(fit, block.header);
  put_planes(block.codes, fit.codes);
}

inline void pack(const Fit& fit, BlockQ5K& block) {
  pack(fit, block.header);
  put_planes(block.high, fit.codes, 4);
  put_planes(block.low, fit.codes);
}

inline void pack(const Fit& fit, BlockQ6K& block) {
  block.scale = fit.scale;
  for (int p = 0; p < 16; ++p) block.parts[p] = static_cast<signed char>(fit.multipliers[p]);
  put_planes(block.high, fit.codes, 4);
  put_planes(block.low, fit.codes);
}

inline void pack(const Fit& fit, BlockIq4Nl& block) {
  block.scale = fit.scale;
  put_planes(block.codes, fit.codes);
}

inline void pack(const Fit& fit, BlockIq4Xs& block) {
  block.scale = fit.scale;
  put_planes(block.parts_high, fit.multipliers, 4, 32);
  put_planes(block.parts_low, fit.multipliers, 0, 32);
  put_planes(block.codes, fit.codes);
}

template <class Block>
inline constexpr Scheme kScheme{};

// Q8_0 leaves out -128, which kernels that move a sign from one factor to the other cannot negate.
template <>
inline constexpr Scheme kScheme<BlockQ4_0>{-8, 7};
template <>
inline constexpr Scheme kScheme<BlockQ4_1>{0, 15, Biases::any};
template <>
inline constexpr Scheme kScheme<BlockQ5_0>{-16, 15};
template <>
inline constexpr Scheme kScheme<BlockQ5_1>{0, 31, Biases::any};
template <>
inline constexpr Scheme kScheme<BlockQ8_0>{-127, 127};
template <>
inline constexpr Scheme kScheme<BlockQ2K>{0, 3, Biases::negative, 16, 16, 0, 15};
template <>
inline constexpr Scheme kScheme<BlockQ3K>{-4, 3, Biases::none, 16, 16, -32, 31};
template <>
inline constexpr Scheme kScheme<BlockQ4K>{0, 15, Biases::negative, 32, 8, 0, 63};
template <>
inline constexpr Scheme kScheme<BlockQ5K>{0, 31, Biases::negative, 32, 8, 0, 63};
template <>
inline constexpr Scheme kScheme<BlockQ6K>{-32, 31, Biases::none, 16, 16, -128, 127};
template <>
inline constexpr Scheme kScheme<BlockIq4Nl>{-127, 113, Biases::none, 32, 1, 1, 1, true};
template <>
inline constexpr Scheme kScheme<BlockIq4Xs>{-127, 113, Biases::none, 32, 8, -32, 31, true};

}  // namespace brazen::quant
