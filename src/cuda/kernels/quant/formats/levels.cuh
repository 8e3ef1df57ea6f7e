#pragma once

// The numbers that codes stand for before they are scaled. Codes come four to a word, a byte each,
// and leave as floats or as pairs of a half type. Both are exact, and neither uses the conversion
// unit, which is too slow to keep up with memory.

#include "cuda/kernels/types.cuh"

namespace brazen::cuda {

inline constexpr uint32_t kEachByte = 0x01010101U;
inline constexpr uint32_t kEachHalf = 0x00010001U;

template <class T>
inline constexpr int kMantissaBits = kIs<T, Half> ? 10 : 7;
template <class T>
inline constexpr int kExponentBias = kIs<T, Half> ? 15 : 127;
inline constexpr uint32_t kSigns = 0x8000 * kEachHalf;

/// Two copies of `whole` * 2^`power`, which must be a normal number that T holds exactly.
template <class T>
constexpr uint32_t constant_pair(uint32_t whole, int power = 0) {
  for (; whole < 1U << kMantissaBits<T>; whole *= 2) --power;
  return (((kExponentBias<T> + kMantissaBits<T> + power - 1) << kMantissaBits<T>)+whole) *
         kEachHalf;
}

__forceinline__ float half_at(uint32_t word, int half = 0) {
  return widen(Half{static_cast<uint16_t>(word >> 16 * half)});
}

/// Bytes `2 * half` and `2 * half + 1`, each under the byte `top`.
__forceinline__ uint32_t spread_pair(uint32_t codes, int half, uint32_t top = 0) {
  return prmt(top, codes, half == 0 ? 0x0504 : 0x0706);
}

/// Codes of `kBits` bits that stand for `code - kZero`.
template <int kBits, int kZero = 0>
struct IntegerLevels {
  static constexpr int kCodeBits = kBits, kZeroCode = kZero;
  static constexpr bool kHasNan = false;
  /// What the numbers that `from_halves` and `pair` give must be multiplied by.
  template <class T>
  static constexpr float kHalvesUnit = 1 << (kMantissaBits<T> - 1);
  template <class T>
  static constexpr float kPairUnit = kBits > kMantissaBits<T> ? kHalvesUnit<T> : 1;

  /// A code in the low bits of 2^23 adds itself to that.
  static float one(uint32_t codes, int byte) {
    return __uint_as_float(prmt(0x4b000000U, codes, 0x3004 + byte)) - (0x1p23F + kZero);
  }

  /// From a code in each half of a word. Read as a half type, a byte counts the smallest
  /// subnormals.
  template <class T>
  static uint32_t from_halves(uint32_t both) {
    constexpr uint32_t kShift =
        kZero == 0 ? 0 : constant_pair<T>(kZero, 1 - kMantissaBits<T>) | kSigns;
    return fma_pair<T>(both, constant_pair<T>(1, kExponentBias<T>), kShift);
  }

  template <class T>
  static uint32_t pair(uint32_t codes, int half) {
    if constexpr (kBits > kMantissaBits<T>) {
      return from_halves<T>(spread_pair(codes, half));
    } else {
      constexpr uint32_t kBase = constant_pair<T>(1, kMantissaBits<T>), kOne = constant_pair<T>(1);
      return fma_pair<T>(spread_pair(codes, half, kBase >> 24), kOne,
                         (kBase + kZero * kEachHalf) | kSigns);
    }
  }
};

/// E2M1 and E4M3 (see quant/codes.h).
template <int kExponent, int kMantissa>
struct FloatLevels {
  static constexpr int kCodeBits = 1 + kExponent + kMantissa;
  static constexpr bool kHasNan = kCodeBits == 8;
  template <class T>
  static constexpr float kHalvesUnit = 1;
  template <class T>
  static constexpr float kPairUnit = 1;

  static float one(uint32_t codes, int byte) {
    return half_at(pair<Half>(codes, byte / 2), byte % 2);
  }

  /// The fields go to the same places in T, subnormals too, and a product corrects the bias.
  template <class T>
  static uint32_t from_halves(uint32_t both, uint32_t nans = 0) {
    constexpr int kUp = kMantissaBits<T> - kMantissa, kSignUp = 16 - kCodeBits;
    constexpr uint32_t kMagnitudes = (((1 << (kCodeBits - 1)) - 1) << kUp) * kEachHalf;
    constexpr uint32_t kRebias = constant_pair<T>(1, kExponentBias<T> + 1 - (1 << (kExponent - 1)));
    // One product makes both shifts, if they cannot overlap.
    const uint32_t bits = kSignUp - kUp >= kCodeBits
                              ? both * ((1 << kUp) + (1 << kSignUp)) & (kMagnitudes | kSigns)
                              : (both << kUp & kMagnitudes) | (both << kSignUp & kSigns);
    return fma_pair<T>(bits | nans, kRebias, kSigns);
  }

  template <class T>
  static uint32_t pair(uint32_t codes, int half) {
    if constexpr (!kHasNan) return from_halves<T>(spread_pair(codes, half));
    const uint32_t all_ones = (codes & 0x7f * kEachByte) + kEachByte;
    return from_halves<T>(spread_pair(codes, half), prmt(all_ones, 0, half == 0 ? 0x9988 : 0xbbaa));
  }
};

}  // namespace brazen::cuda
