#pragma once

// The encoders' arithmetic. Their vectors are four floats wide whatever the processor has, so that
// sums are taken in one order and a model converts to the same bytes everywhere. Like the other
// encode_*.h, this header also compiles for a GPU, where there is no standard library.

#include <cstdint>

#include "quant/codes.h"

#ifndef __CUDACC__
#include <cmath>

#include "brazen/half.h"
#endif

namespace brazen::quant {

/// The most values in a group of any format.
inline constexpr int kMaxGroupSize = 256;
inline constexpr float kInfinity = __builtin_bit_cast(float, kInfinityBits);

/// Stands for `scale * level + bias`.
struct ScaleBias {
  float scale = 0;
  float bias = 0;
};

/// These give `a` if the two are equal, or if either is NaN.
template <class T>
T lesser(T a, T b) {
  return b < a ? b : a;
}
template <class T>
T greater(T a, T b) {
  return a < b ? b : a;
}

#ifdef __CUDACC__
template <class T>
struct Lanes {
  T operator[](int lane) const { return lanes[lane]; }
  T lanes[4];
};
using Quad = Lanes<float>;
using IntQuad = Lanes<int>;

template <class Function>
auto each_lane(Function f) -> Lanes<decltype(f(0))> {
  return {f(0), f(1), f(2), f(3)};
}

#define BRAZEN_LANEWISE(op)                                                  \
  inline Quad operator op(Quad a, Quad b) {                                  \
    return each_lane([&](int i) { return a[i] op b[i]; });                   \
  }                                                                          \
  inline Quad operator op(Quad a, float b) { return a op Quad{b, b, b, b}; } \
  inline Quad operator op(float a, Quad b) { return Quad{a, a, a, a} op b; }
BRAZEN_LANEWISE(+)
BRAZEN_LANEWISE(-)
BRAZEN_LANEWISE(*)
BRAZEN_LANEWISE(/)
#undef BRAZEN_LANEWISE

inline void operator+=(Quad& a, Quad b) { a = a + b; }
inline Quad lesser(Quad a, Quad b) {
  return each_lane([&](int i) { return lesser(a[i], b[i]); });
}
inline Quad greater(Quad a, Quad b) {
  return each_lane([&](int i) { return greater(a[i], b[i]); });
}
inline IntQuad truncated(Quad quad) {
  return each_lane([&](int i) { return static_cast<int>(quad[i]); });
}
inline unsigned bits_of(float value) { return __float_as_uint(value); }
inline HalfBits half_bits(float value) {
  HalfBits bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}
#else
using Quad = float __attribute__((vector_size(16)));
using IntQuad = int __attribute__((vector_size(16)));

inline IntQuad truncated(Quad quad) { return __builtin_convertvector(quad, IntQuad); }
inline unsigned bits_of(float value) { return std::bit_cast<unsigned>(value); }
inline HalfBits half_bits(float value) { return float16_t(value).bits; }
#endif

inline Quad load_quad(const float* values) {
  return Quad{values[0], values[1], values[2], values[3]};
}

inline float sum_of(Quad quad) { return (quad[0] + quad[2]) + (quad[1] + quad[3]); }

/// NaN gives `low`.
inline Quad clamped(Quad quad, float low, float high) {
  return lesser(high - Quad{}, greater(low - Quad{}, quad));
}

/// The nearest integers, ties to even, for magnitudes under 2^22: the last place of the constant
/// is worth 1, so the addition does the rounding.
inline Quad rounded(Quad quad) { return (quad + 0x1.8p23F) - 0x1.8p23F; }

struct Range {
  float low, high;
  bool is_finite = true;  ///< Whether all the values were.
};

/// The extremes of each lane, passing over NaN.
struct Extremes {
  void add(const Extremes& later) {
    low = lesser(low, later.low);
    high = greater(high, later.high);
    zeros += later.zeros;
  }
  Range range() const {
    return {lesser(lesser(lesser(low[0], low[1]), low[2]), low[3]),
            greater(greater(greater(high[0], high[1]), high[2]), high[3]), sum_of(zeros) == 0};
  }

  Quad low = kInfinity - Quad{}, high = -kInfinity - Quad{};
  Quad zeros{};  ///< The sum of zero times each value, which is NaN unless all are finite.
};

/// Of a multiple of four values.
inline Extremes extremes_of(const float* values, int count) {
  Extremes extremes;
  for (int i = 0; i < count; i += 4) {
    const Quad quad = load_quad(values + i);
    extremes.add({quad, quad, quad * 0.0F});
  }
  return extremes;
}

}  // namespace brazen::quant
