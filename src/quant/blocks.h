#pragma once

// GGUF's blocks as they are stored. `value(i)` defines each format: every other decoder must give
// the same float32, so the order of the float operations matters. Like codes.h, this header also
// compiles for a GPU.

#include "quant/codes.h"

namespace brazen::quant {

/// Field `i` of an array that is cut into runs of `kRun` bytes. A run holds its first `kRun` fields
/// in the lowest `kBits` bits of each byte, the next `kRun` in the bits above those, and so on.
template <int kBits, int kRun>
BRAZEN_ANY_DEVICE int planar_field(const Byte* bytes, int i) {
  constexpr int kPlanes = 8 / kBits;
  const int byte = bytes[i / (kRun * kPlanes) * kRun + i % kRun];
  return (byte >> (i / kRun % kPlanes * kBits)) & ((1 << kBits) - 1);
}

struct BlockQ4_0 {
  static constexpr int kLength = 32;
  HalfBits scale;
  Byte codes[16];

  BRAZEN_ANY_DEVICE float value(int i) const {
    return from_half(scale) * static_cast<float>(planar_field<4, 16>(codes, i) - 8);
  }
};

struct BlockQ4_1 {
  static constexpr int kLength = 32;
  HalfBits scale, bias;
  Byte codes[16];

  BRAZEN_ANY_DEVICE float value(int i) const {
    return from_half(scale) * static_cast<float>(planar_field<4, 16>(codes, i)) + from_half(bias);
  }
};

struct BlockQ5_0 {
  static constexpr int kLength = 32;
  HalfBits scale;
  Byte high[4], low[16];

  BRAZEN_ANY_DEVICE float value(int i) const {
    const int code = planar_field<1, 1>(high, i) << 4 | planar_field<4, 16>(low, i);
    return from_half(scale) * static_cast<float>(code - 16);
  }
};

struct BlockQ5_1 {
  static constexpr int kLength = 32;
  HalfBits scale, bias;
  Byte high[4], low[16];

  BRAZEN_ANY_DEVICE float value(int i) const {
    const int code = planar_field<1, 1>(high, i) << 4 | planar_field<4, 16>(low, i);
    return from_half(scale) * static_cast<float>(code) + from_half(bias);
  }
};

struct BlockQ8_0 {
  static constexpr int kLength = 32;
  HalfBits scale;
  signed char codes[32];

  BRAZEN_ANY_DEVICE float value(int i) const {
    return from_half(scale) * static_cast<float>(codes[i]);
  }
};

/// Sixteen parts of 16 values.
struct BlockQ2K {
  static constexpr int kLength = 256;
  Byte parts[16];  ///< A part's scale in the low four bits, and its minimum in the high four.
  Byte codes[64];
  HalfBits scale, minimum;

  BRAZEN_ANY_DEVICE float value(int i) const {
    const int part = parts[i / 16];
    return from_half(scale) * static_cast<float>(part & 15) *
               static_cast<float>(planar_field<2, 32>(codes, i)) -
           from_half(minimum) * static_cast<float>(part >> 4);
  }
};

/// Sixteen parts of 16 values, each with a 6-bit scale offset by 32.
struct BlockQ3K {
  static constexpr int kLength = 256;
  Byte high[32], low[64];
  Byte parts_low[8], parts_high[4];
  HalfBits scale;

  BRAZEN_ANY_DEVICE float value(int i) const {
    const int part =
        planar_field<2, 4>(parts_high, i / 16) << 4 | planar_field<4, 8>(parts_low, i / 16);
    const int code = planar_field<1, 32>(high, i) << 2 | planar_field<2, 32>(low, i);
    return from_half(scale) * static_cast<float>(part - 32) * static_cast<float>(code - 4);
  }
};

/// How Q4_K and Q5_K begin: a 6-bit scale and minimum for each of eight parts of 32 values.
struct PartsHeader {
  HalfBits scale, minimum;
  /// The low six bits are those of parts 0 to 3, and the top two bits are the top two of parts 4
  /// to 7.
  Byte scales[4], minimums[4];
  /// The low four bits of the scale, then of the minimum, of parts 4 to 7.
  Byte rest[4];

  BRAZEN_ANY_DEVICE float value(int part, int code) const {
    const int j = part % 4;
    const int steps = part < 4 ? scales[j] & 63 : (scales[j] >> 6) << 4 | (rest[j] & 15);
    const int floor = part < 4 ? minimums[j] & 63 : (minimums[j] >> 6) << 4 | rest[j] >> 4;
    return from_half(scale) * static_cast<float>(steps) * static_cast<float>(code) -
           from_half(minimum) * static_cast<float>(floor);
  }
};

struct BlockQ4K {
  static constexpr int kLength = 256;
  PartsHeader header;
  Byte codes[128];

  BRAZEN_ANY_DEVICE float value(int i) const {
    return header.value(i / 32, planar_field<4, 32>(codes, i));
  }
};

struct BlockQ5K {
  static constexpr int kLength = 256;
  PartsHeader header;
  Byte high[32], low[128];

  BRAZEN_ANY_DEVICE float value(int i) const {
    return header.value(i / 32, planar_field<1, 32>(high, i) << 4 | planar_field<4, 32>(low, i));
  }
};

/// Sixteen parts of 16 values, each with a signed 8-bit scale.
struct BlockQ6K {
  static constexpr int kLength = 256;
  Byte low[128], high[64];
  signed char parts[16];
  HalfBits scale;

  BRAZEN_ANY_DEVICE float value(int i) const {
    const int part = parts[i / 16];
    const int code = planar_field<2, 32>(high, i) << 4 | planar_field<4, 64>(low, i);
    return from_half(scale) * static_cast<float>(part) * static_cast<float>(code - 32);
  }
};

/// The level that a 4-bit code of IQ4_NL or IQ4_XS stands for.
BRAZEN_ANY_DEVICE constexpr int iq4_level(int code) {
  constexpr int kLevels[] = {-127, -104, -83, -65, -49, -35, -22, -10,
                             1,    13,   25,  38,  53,  69,  89,  113};
  return kLevels[code];
}

struct BlockIq4Nl {
  static constexpr int kLength = 32;
  HalfBits scale;
  Byte codes[16];

  BRAZEN_ANY_DEVICE float value(int i) const {
    return from_half(scale) * static_cast<float>(iq4_level(planar_field<4, 16>(codes, i)));
  }
};

/// Eight parts of 32 values, each with a 6-bit scale offset by 32.
struct BlockIq4Xs {
  static constexpr int kLength = 256;
  HalfBits scale;
  Byte parts_high[2], parts_low[4];
  Byte codes[128];

  BRAZEN_ANY_DEVICE float value(int i) const {
    const int part =
        planar_field<2, 1>(parts_high, i / 32) << 4 | planar_field<4, 1>(parts_low, i / 32);
    return from_half(scale) * static_cast<float>(part - 32) *
           static_cast<float>(iq4_level(planar_field<4, 16>(codes, i)));
  }
};

}  // namespace brazen::quant
