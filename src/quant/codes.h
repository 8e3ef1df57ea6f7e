#pragma once

// The numbers that quantized formats are made of. This header includes nothing, so that it also
// compiles for a GPU at run time.

#ifdef __CUDACC__
#define BRAZEN_ANY_DEVICE __host__ __device__ inline
#else
#define BRAZEN_ANY_DEVICE inline
#endif

namespace brazen::quant {

using Byte = unsigned char;
/// The bits of a float16.
using HalfBits = unsigned short;

BRAZEN_ANY_DEVICE float float_with_bits(unsigned bits) {
#ifdef __CUDA_ARCH__
  return __uint_as_float(bits);
#else
  return __builtin_bit_cast(float, bits);
#endif
}

inline constexpr unsigned kNanBits = 0x7fc00000U;
inline constexpr unsigned kInfinityBits = 0x7f800000U;

/// Reads a sign, an exponent and a mantissa as a finite number; exponent 0 is subnormal.
template <int kExponentBits, int kMantissaBits>
BRAZEN_ANY_DEVICE float small_float(unsigned bits) {
  constexpr unsigned kBias = (1U << (kExponentBits - 1)) - 1;
  constexpr unsigned kOne = 1U << kMantissaBits;
  const unsigned exponent = (bits >> kMantissaBits) & ((1U << kExponentBits) - 1);
  const unsigned significand = (bits & (kOne - 1)) + (exponent != 0 ? kOne : 0);
  const unsigned power = (exponent != 0 ? exponent : 1) + 127 - kBias - kMantissaBits;
  const unsigned sign = (bits >> (kExponentBits + kMantissaBits)) << 31;
  return static_cast<float>(significand) * float_with_bits(sign | power << 23);
}

BRAZEN_ANY_DEVICE float from_half(HalfBits bits) {
  if ((bits & 0x7c00U) != 0x7c00U) return small_float<5, 10>(bits);
  return float_with_bits((bits & 0x8000U) << 16 | kInfinityBits | (bits & 0x3ffU) << 13);
}

/// One of 0, 0.5, 1, 1.5, 2, 3, 4, 6 and their negatives.
BRAZEN_ANY_DEVICE float from_e2m1(unsigned code) { return small_float<2, 1>(code); }

/// At most 448 in magnitude. It has no infinity, and all ones is NaN.
BRAZEN_ANY_DEVICE float from_e4m3(unsigned code) {
  return (code & 0x7fU) == 0x7fU ? float_with_bits(kNanBits) : small_float<4, 3>(code);
}

/// 2^(code - 127), and NaN for 255.
BRAZEN_ANY_DEVICE float from_e8m0(unsigned code) {
  if (code == 0xffU) return float_with_bits(kNanBits);
  return float_with_bits(code != 0 ? code << 23 : 1U << 22);
}

/// nvfp4's values are multiplied by its global scale over this: the largest E2M1 times the largest
/// E4M3.
inline constexpr float kGlobalScaleUnit = 6.0F * 448.0F;

/// Code `i` of a little-endian stream of `bits`-bit codes.
BRAZEN_ANY_DEVICE unsigned stream_code(const Byte* stream, int bits, long long i) {
  const Byte* first = stream + i * bits / 8;
  const int shift = static_cast<int>(i * bits % 8);
  const unsigned word = shift + bits > 8 ? first[0] | first[1] << 8 : first[0];
  return (word >> shift) & ((1U << bits) - 1);
}

BRAZEN_ANY_DEVICE constexpr unsigned in_every_byte(unsigned byte) { return byte * 0x01010101U; }

/// Takes bits [from, from + count) of each byte to [to, to + count), and clears the others. `Word`
/// has 32 bits, or is a vector of such.
template <class Word>
__attribute__((always_inline)) inline Word move_bits(Word quad, int from, int count, int to = 0) {
  return (from >= to ? quad >> (from - to) : quad << (to - from)) &
         in_every_byte(((1U << count) - 1) << to);
}

/// Takes `count` bits from bit `from` to bit `to`, and those `apart` bits further up to the same
/// place in the high half. It clears the others.
template <class Word>
__attribute__((always_inline)) inline Word two_fields(Word word, int from, int count, int to,
                                                      int apart) {
  const unsigned mask = ((1U << count) - 1) << to;
  const int up = to + 16 - from - apart;
  return ((from >= to ? word >> (from - to) : word << (to - from)) & mask) |
         ((up >= 0 ? word << up : word >> -up) & mask << 16);
}

}  // namespace brazen::quant
