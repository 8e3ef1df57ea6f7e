#pragma once

// GGUF's IQ1, IQ2 and IQ3 blocks. They store each eight values, or in IQ3 each four, as the index
// of a point of a grid (grids.h). Beside what blocks.h describes, such a block has:
//
//   Grid
//   indices(read, pair)   the indices of points 2 * pair and the next, in the halves of a word
//
// All of a block's points are looked up at once, and `quad` finds them in `read.points(pair)`. They
// are then a stream of fields of kStreamBits bits, and codes come in that stream's order.

#include "quant/blocks.h"
#include "quant/grids.h"

namespace brazen::quant {

/// Bit 7 for each four bits of which an odd number are set.
inline constexpr Byte kParities[16] = {0,   128, 128, 0,   128, 0,   0,   128,
                                       128, 0,   0,   128, 0,   128, 128, 0};

/// Some types store seven signs of eight. The last makes the number of negative values even.
BRAZEN_DECODER with_last_signs(auto read, auto bytes) {
  return bytes | read.look_up(kParities, move_bits(bytes ^ bytes >> 4, 0, 4));
}

/// The signs of 32 values as seven bits for each eight, and then a 4-bit scale.
struct SignsAndScale {
  HalfBits low, high;

  /// A byte for each eight values.
  BRAZEN_DECODER signs(auto read) const {
    const auto halves = two_fields(read.word(low), 0, 14, 0, 14);
    return with_last_signs(read, (halves & 0x007f007fU) | (halves << 1 & 0x7f007f00U));
  }
  BRAZEN_DECODER part(auto read) const { return read.bits(high, 12, 4); }
};

/// The codes of a type's levels, and then those of their negatives. The largest level is the zero.
template <int... kLevels>
struct SignedLevels {
  static constexpr int kCount = sizeof...(kLevels), kMagnitudes[kCount] = {kLevels...};
  static constexpr int kZero = kMagnitudes[kCount - 1];

  constexpr SignedLevels() {
    for (int i = 0; i < kCount; ++i) {
      codes[i] = kZero + kMagnitudes[i];
      codes[i + 8] = kZero - kMagnitudes[i];
    }
  }

  Byte codes[16] = {};
};
template <class Levels>
inline constexpr Levels kCodesOf{};

/// What these blocks share. A step has a small number, its part, and its scale is the block's times
/// (2 * part + 1) / kDivisor.
template <class GridType, int kFieldBits, int kStepLength, int kScaleDivisor>
struct GridBlock {
  using Grid = GridType;
  static constexpr int kLength = 256, kStep = kStepLength, kStreamBits = kFieldBits;
  static constexpr int kDivisor = kScaleDivisor;
  static constexpr bool kHasOneTokenGemv = true;

  BRAZEN_DECODER static scaled(auto read, auto scale, auto part) {
    return scale * (1.0F / kDivisor) * read.to_float(part + part + 1U);
  }
};

/// A value is -1, 0 or 1, plus or minus an eighth. Codes count eighths.
template <int kStep>
struct Iq1 : GridBlock<Iq1Grid, 2, kStep, 8> {
  static constexpr int kLargest = 18, kZero = 9;

  /// Bit 1 of a byte of `minus` says that its eighth is taken away.
  BRAZEN_DECODER static shifted(auto read, int i, auto minus) {
    return move_bits(read.points(i / 16), i / 4 % 4 * 2, 2, 3) | (~minus & in_every_byte(2));
  }
};

struct BlockIq1S : Iq1<32> {
  HalfBits scale;
  Byte low[32];
  /// For each step: the high three bits of four indices, a 3-bit part, and the sign of the eighth.
  HalfBits steps[8];

  BRAZEN_DECODER indices(auto read, int pair) const {
    return read.two(low[2 * pair], 0, 8) | read.two(steps[pair / 2], pair % 2 * 6, 3, 8);
  }
  BRAZEN_DECODER quad(auto read, int i) const {
    return shifted(read, i, 0U - read.bits(steps[i / 32], 15, 1));
  }
  BRAZEN_DECODER step_scale(auto read, int step) const {
    return scaled(read, read.half(scale), read.bits(steps[step], 12, 3));
  }
};

struct BlockIq1M : Iq1<16> {
  Byte low[32];
  /// Four bits for each point: the high three of its index, and the sign of its eighth.
  Byte high[16];
  /// Each has four parts of 3 bits, and then four bits of the block's float16 scale.
  HalfBits parts[4];

  BRAZEN_DECODER indices(auto read, int pair) const {
    return read.two(low[2 * pair], 0, 8) | (read.two(high[pair], 0, 4, 8) & 0x07000700U);
  }
  BRAZEN_DECODER quad(auto read, int i) const {
    const auto signs = read.two(high[i / 16], 0, 4, 6);
    return shifted(read, i, signs | signs >> 8);
  }
  BRAZEN_DECODER step_scale(auto read, int step) const {
    const auto scale = read.bits(parts[0], 12, 4) | read.bits(parts[1], 12, 4) << 4 |
                       read.bits(parts[2], 12, 4) << 8 | read.bits(parts[3], 12, 4) << 12;
    return scaled(read, read.half_of(scale, 0), read.bits(parts[step / 4], step % 4 * 3, 3));
  }
};

/// Of four bits, these take bits 0 and 2, or 1 and 3, to the tops of a byte's nibbles.
inline constexpr Byte kSigns02[16] = {0, 8, 0, 8, 128, 136, 128, 136,
                                      0, 8, 0, 8, 128, 136, 128, 136};
inline constexpr Byte kSigns13[16] = {0,   0,   8,   8,   0,   0,   8,   8,
                                      128, 128, 136, 136, 128, 128, 136, 136};

template <class Grid, int kStep>
struct Iq2 : GridBlock<Grid, 2, kStep, 8> {
  using Levels = SignedLevels<8, 25, 43>;
  static constexpr int kZero = Levels::kZero, kLargest = 2 * kZero;

  /// Each half of `signs` has the eight of one point.
  BRAZEN_DECODER static with_signs(auto read, int i, auto signs) {
    // Quads that are two apart share a word, in which each nibble has a field and its sign.
    const int field = i / 4 % 4;
    const auto four = move_bits(signs | signs << 4, 0, 4);
    const auto nibbles = (read.points(i / 16) >> field % 2 * 2 & 0x33333333U) |
                         read.look_up(field % 2 == 0 ? kSigns02 : kSigns13, four);
    return read.look_up(kCodesOf<Levels>.codes, move_bits(nibbles, field / 2 * 4, 4));
  }
};

struct BlockIq2Xxs : Iq2<Iq2XxsGrid, 32> {
  HalfBits scale;
  struct {
    Byte low[4];
    SignsAndScale rest;
  } steps[8];

  BRAZEN_DECODER indices(auto read, int pair) const {
    return read.two(steps[pair / 2].low[pair % 2 * 2], 0, 8);
  }
  BRAZEN_DECODER quad(auto read, int i) const {
    return with_signs(read, i,
                      two_fields(steps[i / 32].rest.signs(read), i % 32 / 16 * 16, 8, 0, 8));
  }
  BRAZEN_DECODER step_scale(auto read, int step) const {
    return scaled(read, read.half(scale), steps[step].rest.part(read));
  }
};

struct BlockIq2Xs : Iq2<Iq2XsGrid, 16> {
  HalfBits scale;
  HalfBits points[32];  ///< A 9-bit index, and seven signs.
  Planes<4, 1, 16> parts;

  BRAZEN_DECODER indices(auto read, int pair) const {
    return read.word(points[2 * pair]) & 0x01ff01ffU;
  }
  BRAZEN_DECODER quad(auto read, int i) const {
    const auto seven = read.word(points[i / 16 * 2]) >> 9 & 0x007f007fU;
    return with_signs(read, i, with_last_signs(read, seven));
  }
  BRAZEN_DECODER step_scale(auto read, int step) const {
    return scaled(read, read.half(scale), read.field(parts, step));
  }
};

struct BlockIq2S : Iq2<Iq2SGrid, 16> {
  HalfBits scale;
  Byte low[32], signs[32];
  Byte high[8];  ///< Two bits of each index.
  Planes<4, 1, 16> parts;

  BRAZEN_DECODER indices(auto read, int pair) const {
    return read.two(low[2 * pair], 0, 8) | read.two(high[pair / 2], pair % 2 * 4, 2, 8);
  }
  BRAZEN_DECODER quad(auto read, int i) const {
    return with_signs(read, i, read.two(signs[i / 16 * 2], 0, 8));
  }
  BRAZEN_DECODER step_scale(auto read, int step) const {
    return scaled(read, read.half(scale), read.field(parts, step));
  }
};

template <class Grid, class LevelsType, int kDivisor>
struct Iq3 : GridBlock<Grid, 4, 32, kDivisor> {
  using Levels = LevelsType;
  static constexpr int kZero = Levels::kZero, kLargest = 2 * kZero;

  /// `signs` has a bit for each value of the step.
  BRAZEN_DECODER static with_signs(auto read, int i, auto signs) {
    const int field = i / 4 % 2;
    const auto spread = read.bits_to_bytes(signs, i % 32 / 8 * 8 + field, 2) & in_every_byte(8);
    return read.look_up(kCodesOf<Levels>.codes,
                        move_bits(read.points(i / 8), 4 * field, 3) | spread);
  }
};

struct BlockIq3Xxs : Iq3<Iq3XxsGrid, SignedLevels<2, 6, 10, 14, 18, 22, 26, 31>, 2> {
  HalfBits scale;
  Byte low[64];
  SignsAndScale steps[8];

  BRAZEN_DECODER indices(auto read, int pair) const { return read.two(low[2 * pair], 0, 8); }
  BRAZEN_DECODER quad(auto read, int i) const {
    return with_signs(read, i, steps[i / 32].signs(read));
  }
  BRAZEN_DECODER step_scale(auto read, int step) const {
    return scaled(read, read.half(scale), steps[step].part(read));
  }
};

struct BlockIq3S : Iq3<Iq3SGrid, SignedLevels<1, 3, 5, 7, 9, 11, 13, 15>, 1> {
  HalfBits scale;
  Byte low[64];
  Byte high[8];  ///< One bit of each index.
  Byte signs[32];
  Planes<4, 1, 8> parts;

  BRAZEN_DECODER indices(auto read, int pair) const {
    return read.two(low[2 * pair], 0, 8) | read.two(high[pair / 4], pair % 4 * 2, 1, 8);
  }
  BRAZEN_DECODER quad(auto read, int i) const {
    return with_signs(read, i, read.word(signs[i / 32 * 4]));
  }
  BRAZEN_DECODER step_scale(auto read, int step) const {
    return scaled(read, read.half(scale), read.field(parts, step));
  }
};

}  // namespace brazen::quant
