#pragma once

// GGUF's blocks as they are stored, each with its decoder. Like codes.h, this header also compiles
// for a GPU, which takes the layouts from it.
//
// A block of kLength values is cut into steps of kStep, which is 16 or 32. In a step,
//
//   value = scale * (code - kZero)   or, if the block has `step_bias`,   scale * code + bias.
//
//   quad(read, i)            codes i to i + 3, a byte each, none of them above kLargest
//   step_scale(read, step)
//   step_bias(read, step)
//
// A decoder sees its fields only through `read`, a BlockReader. So the same text decodes one block
// for the file reader, and a vector of blocks for every CPU kernel on every instruction set. It may
// branch on `i` and `step`, which are constants there, but not on what it reads.
//
// A block that states kHasOneTokenGemv gets a CPU kernel of its own only for one token. More tokens
// share the kernels for unpacked codes, which saves seconds of compiling.

#include "quant/codes.h"

#define BRAZEN_DECODER __attribute__((always_inline)) inline auto

namespace brazen::quant {

/// kCount fields of kBits bits, in rows of kWidth bytes. A row holds its first kWidth fields in the
/// lowest bits of each byte, the next kWidth in the bit plane above those, and so on.
template <int kBits, int kWidth, int kCount>
struct Planes {
  static constexpr int kPlanes = 8 / kBits;

  static constexpr int byte_of(int i) { return i / (kWidth * kPlanes) * kWidth + i % kWidth; }
  static constexpr int bit_of(int i) { return i / kWidth % kPlanes * kBits; }

  Byte bytes[kCount / kPlanes];
};

struct BlockQ4_0 {
  static constexpr int kLength = 32, kStep = 32, kLargest = 15, kZero = 8;
  HalfBits scale;
  Planes<4, 16, 32> codes;

  BRAZEN_DECODER quad(auto read, int i) const { return read.fields(codes, i); }
  BRAZEN_DECODER step_scale(auto read, int /*step*/) const { return read.half(scale); }
};

struct BlockQ4_1 {
  static constexpr int kLength = 32, kStep = 32, kLargest = 15, kZero = 0;
  HalfBits scale, bias;
  Planes<4, 16, 32> codes;

  BRAZEN_DECODER quad(auto read, int i) const { return read.fields(codes, i); }
  BRAZEN_DECODER step_scale(auto read, int /*step*/) const { return read.half(scale); }
  BRAZEN_DECODER step_bias(auto read, int /*step*/) const { return read.half(bias); }
};

struct BlockQ5_0 {
  static constexpr int kLength = 32, kStep = 32, kLargest = 31, kZero = 16;
  HalfBits scale;
  Planes<1, 1, 32> high;
  Planes<4, 16, 32> low;

  BRAZEN_DECODER quad(auto read, int i) const {
    return read.fields(high, i, 4) | read.fields(low, i);
  }
  BRAZEN_DECODER step_scale(auto read, int /*step*/) const { return read.half(scale); }
};

struct BlockQ5_1 {
  static constexpr int kLength = 32, kStep = 32, kLargest = 31, kZero = 0;
  HalfBits scale, bias;
  Planes<1, 1, 32> high;
  Planes<4, 16, 32> low;

  BRAZEN_DECODER quad(auto read, int i) const {
    return read.fields(high, i, 4) | read.fields(low, i);
  }
  BRAZEN_DECODER step_scale(auto read, int /*step*/) const { return read.half(scale); }
  BRAZEN_DECODER step_bias(auto read, int /*step*/) const { return read.half(bias); }
};

struct BlockQ8_0 {
  static constexpr int kLength = 32, kStep = 32, kLargest = 255, kZero = 128;
  HalfBits scale;
  signed char codes[32];

  BRAZEN_DECODER quad(auto read, int i) const { return read.word(codes[i]) ^ in_every_byte(0x80); }
  BRAZEN_DECODER step_scale(auto read, int /*step*/) const { return read.half(scale); }
};

struct BlockQ2K {
  static constexpr int kLength = 256, kStep = 16, kLargest = 3, kZero = 0;
  Byte parts[16];  ///< A step's scale in the low four bits, and its minimum in the high four.
  Planes<2, 32, 256> codes;
  HalfBits scale, minimum;

  BRAZEN_DECODER quad(auto read, int i) const { return read.fields(codes, i); }
  BRAZEN_DECODER step_scale(auto read, int step) const {
    return read.half(scale) * read.to_float(read.bits(parts[step], 0, 4));
  }
  BRAZEN_DECODER step_bias(auto read, int step) const {
    return -read.half(minimum) * read.to_float(read.bits(parts[step], 4, 4));
  }
};

/// Each step has a 6-bit scale, offset by 32.
struct BlockQ3K {
  static constexpr int kLength = 256, kStep = 16, kLargest = 7, kZero = 4;
  Planes<1, 32, 256> high;
  Planes<2, 32, 256> low;
  Planes<4, 8, 16> parts_low;
  Planes<2, 4, 16> parts_high;
  HalfBits scale;

  BRAZEN_DECODER quad(auto read, int i) const {
    return read.fields(high, i, 2) | read.fields(low, i);
  }
  BRAZEN_DECODER step_scale(auto read, int step) const {
    const int first = step / 4 * 4;
    const auto four = read.fields(parts_high, first, 4) | read.fields(parts_low, first);
    return read.half(scale) * read.to_float(read.byte_of(four, step % 4) - 32U);
  }
};

/// How Q4_K and Q5_K begin: a 6-bit scale and minimum for each of eight steps.
struct PartsHeader {
  HalfBits scale, minimum;
  /// The low six bits are those of steps 0 to 3, and the top two bits are the top two of steps 4
  /// to 7.
  Byte scales[4], minimums[4];
  /// The low four bits of the scale, then of the minimum, of steps 4 to 7.
  Byte rest[4];

  BRAZEN_DECODER six_bits(auto read, const Byte (&first)[4], int rest_bit, int step) const {
    const auto low = read.word(first);
    const auto four = step < 4 ? move_bits(low, 0, 6)
                               : move_bits(low, 6, 2, 4) | move_bits(read.word(rest), rest_bit, 4);
    return read.to_float(read.byte_of(four, step % 4));
  }
  BRAZEN_DECODER step_scale(auto read, int step) const {
    return read.half(scale) * six_bits(read, scales, 0, step);
  }
  BRAZEN_DECODER step_bias(auto read, int step) const {
    return -read.half(minimum) * six_bits(read, minimums, 4, step);
  }
};

struct BlockQ4K {
  static constexpr int kLength = 256, kStep = 32, kLargest = 15, kZero = 0;
  PartsHeader header;
  Planes<4, 32, 256> codes;

  BRAZEN_DECODER quad(auto read, int i) const { return read.fields(codes, i); }
  BRAZEN_DECODER step_scale(auto read, int step) const { return header.step_scale(read, step); }
  BRAZEN_DECODER step_bias(auto read, int step) const { return header.step_bias(read, step); }
};

struct BlockQ5K {
  static constexpr int kLength = 256, kStep = 32, kLargest = 31, kZero = 0;
  PartsHeader header;
  Planes<1, 32, 256> high;
  Planes<4, 32, 256> low;

  BRAZEN_DECODER quad(auto read, int i) const {
    return read.fields(high, i, 4) | read.fields(low, i);
  }
  BRAZEN_DECODER step_scale(auto read, int step) const { return header.step_scale(read, step); }
  BRAZEN_DECODER step_bias(auto read, int step) const { return header.step_bias(read, step); }
};

struct BlockQ6K {
  static constexpr int kLength = 256, kStep = 16, kLargest = 63, kZero = 32;
  Planes<4, 64, 256> low;
  Planes<2, 32, 256> high;
  signed char parts[16];  ///< Each step's scale.
  HalfBits scale;

  BRAZEN_DECODER quad(auto read, int i) const {
    return read.fields(high, i, 4) | read.fields(low, i);
  }
  BRAZEN_DECODER step_scale(auto read, int step) const {
    return read.half(scale) * read.signed_byte(parts[step]);
  }
};

/// The level that a 4-bit field of IQ4_NL or IQ4_XS stands for.
BRAZEN_ANY_DEVICE constexpr int iq4_level(int field) {
  constexpr int kLevels[] = {-127, -104, -83, -65, -49, -35, -22, -10,
                             1,    13,   25,  38,  53,  69,  89,  113};
  return kLevels[field];
}

/// Those levels as codes.
inline constexpr auto kIq4 = [] {
  struct {
    Byte codes[16];
  } table{};
  for (int field = 0; field < 16; ++field) table.codes[field] = iq4_level(field) + 128;
  return table;
}();

struct BlockIq4Nl {
  static constexpr int kLength = 32, kStep = 32, kLargest = 255, kZero = 128;
  HalfBits scale;
  Planes<4, 16, 32> codes;

  BRAZEN_DECODER quad(auto read, int i) const {
    return read.look_up(kIq4.codes, read.fields(codes, i));
  }
  BRAZEN_DECODER step_scale(auto read, int /*step*/) const { return read.half(scale); }
};

/// Each step has a 6-bit scale, offset by 32.
struct BlockIq4Xs {
  static constexpr int kLength = 256, kStep = 32, kLargest = 255, kZero = 128;
  HalfBits scale;
  Planes<2, 1, 8> parts_high;
  Planes<4, 1, 8> parts_low;
  Planes<4, 16, 256> codes;

  BRAZEN_DECODER quad(auto read, int i) const {
    return read.look_up(kIq4.codes, read.fields(codes, i));
  }
  BRAZEN_DECODER step_scale(auto read, int step) const {
    const auto part = read.field(parts_high, step) << 4 | read.field(parts_low, step);
    return read.half(scale) * read.to_float(part - 32U);
  }
};

/// A byte is a fraction, whose first digits in base 3 are the codes of values a row of bytes apart.
struct BlockTq1_0 {
  static constexpr int kLength = 256, kStep = 32, kLargest = 2, kZero = 1;
  static constexpr bool kHasOneTokenGemv = true;
  Byte wide[32], narrow[16], last[4];
  HalfBits scale;

  BRAZEN_DECODER quad(auto read, int i) const {
    if (i < 160) return read.ternary_digits(read.word(wide[i % 32]), i / 32);
    if (i < 240) return read.ternary_digits(read.word(narrow[i % 16]), (i - 160) / 16);
    return read.ternary_digits(read.word(last), (i - 240) / 4);
  }
  BRAZEN_DECODER step_scale(auto read, int /*step*/) const { return read.half(scale); }
};

struct BlockTq2_0 {
  static constexpr int kLength = 256, kStep = 32, kLargest = 3, kZero = 1;
  static constexpr bool kHasOneTokenGemv = true;
  Planes<2, 32, 256> codes;
  HalfBits scale;

  BRAZEN_DECODER quad(auto read, int i) const { return read.fields(codes, i); }
  BRAZEN_DECODER step_scale(auto read, int /*step*/) const { return read.half(scale); }
};

/// The levels of bitsandbytes' NF4, which that format defines.
struct Nf4Levels {
  alignas(64) float at[16] = {-1.0F,
                              -0.6961928009986877F,
                              -0.5250730514526367F,
                              -0.39491748809814453F,
                              -0.28444138169288635F,
                              -0.18477343022823334F,
                              -0.09105003625154495F,
                              0.0F,
                              0.07958029955625534F,
                              0.16093020141124725F,
                              0.24611230194568634F,
                              0.33791524171829224F,
                              0.44070982933044434F,
                              0.5626170039176941F,
                              0.7229568362236023F,
                              1.0F};
};

/// Not one of GGUF's types. Here value = scale * Nf4Levels::at[code].
struct BlockNf4 {
  static constexpr int kLength = 64, kStep = 32, kLargest = 15, kZero = 0;
  float scale;
  Planes<4, 16, 64> codes;

  BRAZEN_DECODER quad(auto read, int i) const { return read.fields(codes, i); }
  BRAZEN_DECODER step_scale(auto read, int /*step*/) const { return read.single(scale); }
};

}  // namespace brazen::quant
