#pragma once

// The encoders' vectors. They are four floats wide whatever the processor has, so that sums are
// taken in one order and a model converts to the same bytes everywhere.

#include <algorithm>
#include <cstring>
#include <limits>

namespace brazen::quant {

using Quad = float __attribute__((vector_size(16)));
using IntQuad = int __attribute__((vector_size(16)));

inline Quad load_quad(const float* values) {
  Quad quad;
  std::memcpy(&quad, values, sizeof(quad));
  return quad;
}

inline float sum_of(Quad quad) { return (quad[0] + quad[2]) + (quad[1] + quad[3]); }

/// NaN gives `low`.
inline Quad clamped(Quad quad, float low, float high) {
  quad = quad > low ? quad : low - Quad{};
  return quad < high ? quad : high - Quad{};
}

/// The nearest integers, ties to even, for magnitudes under 2^22: the last place of the constant
/// is worth 1, so the addition does the rounding.
inline Quad rounded(Quad quad) { return (quad + 0x1.8p23F) - 0x1.8p23F; }

struct Range {
  float low, high;
};

/// The extremes of a multiple of four values, passing over NaN.
inline Range range_of(const float* values, int count) {
  Quad low = std::numeric_limits<float>::infinity() - Quad{};
  Quad high = -low;
  for (int i = 0; i < count; i += 4) {
    const Quad quad = load_quad(values + i);
    low = quad < low ? quad : low;
    high = quad > high ? quad : high;
  }
  return {std::min({low[0], low[1], low[2], low[3]}),
          std::max({high[0], high[1], high[2], high[3]})};
}

}  // namespace brazen::quant
