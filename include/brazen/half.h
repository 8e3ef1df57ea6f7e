#pragma once

#include <bit>
#include <cstdint>

namespace brazen {

/// The upper half of a float32. It is a storage type: arithmetic goes through float.
struct bfloat16_t {
  uint16_t bits;

  bfloat16_t() = default;
  /// Rounds to nearest, ties to even.
  constexpr bfloat16_t(float value) : bits(narrow(std::bit_cast<uint32_t>(value))) {}
  constexpr operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }

 private:
  static constexpr uint16_t narrow(uint32_t word) {
    // Rounding a NaN's payload could carry into the sign or leave an infinity.
    if ((word & 0x7fffffffU) > 0x7f800000U) return static_cast<uint16_t>((word >> 16) | 0x40U);
    return static_cast<uint16_t>((word + 0x7fffU + ((word >> 16) & 1U)) >> 16);
  }
};

/// IEEE binary16. It is a storage type: arithmetic goes through float.
struct float16_t {
  uint16_t bits;

  float16_t() = default;
  /// Rounds to nearest, ties to even.
  constexpr float16_t(float value) : bits(narrow(std::bit_cast<uint32_t>(value))) {}
  constexpr operator float() const {
    const uint32_t sign = (bits & 0x8000U) << 16;
    const uint32_t magnitude = bits & 0x7fffU;
    uint32_t word = (magnitude << 13) + kRebias;
    if (magnitude >= 0x7c00U) word |= 0x7f800000U;
    if (magnitude < 0x400U)
      word = std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
    return std::bit_cast<float>(sign | word);
  }

 private:
  static constexpr uint32_t kRebias = (127U - 15U) << 23;

  static constexpr uint16_t narrow(uint32_t word) {
    const uint32_t magnitude = word & 0x7fffffffU;
    uint32_t result = 0;
    if (magnitude > 0x7f800000U) {
      result = 0x7e00U;
    } else if (magnitude >= std::bit_cast<uint32_t>(65520.0F)) {  // halfway to 2^16
      result = 0x7c00U;
    } else if (magnitude < std::bit_cast<uint32_t>(0x1p-14F)) {
      // The last place of 0.5 is worth 2^-24, a subnormal's step, so the addition does the
      // rounding.
      result = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) & 0x7ffU;
    } else {
      result = (magnitude - kRebias + 0xfffU + ((magnitude >> 13) & 1U)) >> 13;
    }
    return static_cast<uint16_t>(((word >> 16) & 0x8000U) | result);
  }
};

}  // namespace brazen
