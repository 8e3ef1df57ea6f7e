#pragma once

// Instructions on registers, and the half types that some of them take. The toolkit's own half
// types would need its headers at run time, and would double a small kernel's time to compile.

#include <cstdint>

namespace brazen::cuda {

template <class T, class U>
inline constexpr bool kIs = false;
template <class T>
inline constexpr bool kIs<T, T> = true;

struct Half {
  uint16_t bits;
};
struct BFloat {
  uint16_t bits;
};

__forceinline__ float half_to_float(Half value) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
  return wide;
}

__forceinline__ Half float_to_half(float value) {
  Half half;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half.bits) : "f"(value));
  return half;
}

/// Rounds two floats to a half type, `low` into the low bits.
template <class T>
__forceinline__ uint32_t narrow_pair(float low, float high) {
  static_assert(kIs<T, Half> || kIs<T, BFloat>);
  uint32_t pair;
#if __CUDA_ARCH__ >= 800
  if (kIs<T, Half>) asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
  if (kIs<T, BFloat>) asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
#else
  const auto round = [](float value) -> uint32_t {
    if (kIs<T, Half>) return float_to_half(value).bits;
    const uint32_t bits = __float_as_uint(value);
    return value != value ? 0x7fffU : (bits + 0x7fffU + (bits >> 16 & 1U)) >> 16;
  };
  pair = round(low) | round(high) << 16;
#endif
  return pair;
}

/// Rounds two floats to E4M3, saturating, `low` into the low byte. Needs sm_89.
__forceinline__ uint16_t e4m3_pair(float low, float high) {
  uint16_t pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %2, %1;" : "=h"(pair) : "f"(low), "f"(high));
  return pair;
}

/// a * b + c on pairs of a half type, rounded once. BFloat needs sm_80.
template <class T>
__forceinline__ uint32_t fma_pair(uint32_t a, uint32_t b, uint32_t c) {
  uint32_t d;
  if (kIs<T, Half>) asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(d) : "r"(a), "r"(b), "r"(c));
  if (kIs<T, BFloat>) asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(d) : "r"(a), "r"(b), "r"(c));
  return d;
}

/// Each of the four low nibbles of `selector` picks one of the eight bytes. With its top bit set it
/// gives copies of that byte's top bit instead.
__forceinline__ uint32_t prmt(uint32_t low, uint32_t high, uint32_t selector) {
  uint32_t picked;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(picked) : "r"(low), "r"(high), "r"(selector));
  return picked;
}

/// a & b | c in one `lop3`. The compiler would give each constant an instruction.
__forceinline__ uint32_t and_or(uint32_t a, uint32_t b, uint32_t c) {
  uint32_t result;
  asm("lop3.b32 %0, %1, %2, %3, 0xea;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  return result;
}

/// Good to 2 units in the last place, and zero below the normal numbers.
__forceinline__ float quick_exp2(float power) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(power));
  return result;
}

/// Good to one part in 2^11.
__forceinline__ float quick_tanh(float x) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

/// The larger or the smaller, or NaN if either is. Needs sm_80.
template <bool kLargest>
__forceinline__ float extreme_or_nan(float a, float b) {
  if constexpr (kLargest) asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  if constexpr (!kLargest) asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

/// The compiler must have the value in a register here, and forgets how it was computed.
__forceinline__ void pin(uint32_t& value) { asm volatile("" : "+r"(value)); }
__forceinline__ void pin(float& value) { asm volatile("" : "+f"(value)); }
template <class T, int kCount>
__forceinline__ void pin(T (&values)[kCount]) {
#pragma unroll
  for (T& value : values) pin(value);
}

}  // namespace brazen::cuda
