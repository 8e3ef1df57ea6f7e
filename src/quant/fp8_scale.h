#pragma once

#include "quant/codes.h"

namespace brazen::quant {

/// Magnitudes have the order of these numbers, in which a NaN is the largest.
BRAZEN_ANY_DEVICE unsigned magnitude_bits(float value) {
  return __builtin_bit_cast(unsigned, value) & 0x7fffffffU;
}

/// The smallest normal power of two that brings a row's largest `magnitude_bits` within E4M3's 448,
/// or NaN if that is not finite. Scaling by it rounds nothing, in any float type.
BRAZEN_ANY_DEVICE float fp8_scale(unsigned largest) {
  if (largest >= kInfinityBits) return float_with_bits(kNanBits);
  // 448 is 1.75 * 2^8, and the sum carries if the significand is over 1.75.
  const unsigned exponent = (largest + 0x1fffffU) >> 23;
  return float_with_bits((exponent > 8 ? exponent - 8 : 1) << 23);
}

}  // namespace brazen::quant
