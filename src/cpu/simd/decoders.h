#pragma once

// The vector decoder of each format. It sees one block, with a lane for each row, so it reads like
// the scalar decoder in quant/ and is the same for every instruction set.
//
// A block is cut into steps of 16 or 32 values, in which value = scale * (code - zero) + bias.
// A decoder has:
//
//   kLength, kBytes       the values and the bytes in a block
//   kCoding               what the kernels need to know of its codes
//   quad(block, i)        codes i to i + 3, a byte each
//   factors(block, step)  the scale and bias, unless the format keeps them in other arrays

#include <cstddef>

#include "cpu/simd/quads.h"
#include "quant/blocks.h"

namespace brazen::cpu::BRAZEN_ISA {

/// Int8 activations have a scale for each step. With steps of 64, outliers cost a small model
/// nearly 1% in perplexity, which is about twice what they do with this.
inline constexpr int kLongestStep = 32;

/// Codes may come out of order, but stay within runs of this many.
inline constexpr int kOrderLength = 32;

struct Factors {
  F32 scale, bias;
};

struct Coding {
  int step;
  int largest;  ///< No code exceeds this.
  int zero = 0;
  bool biased = false;
  /// The bits in a code if they come in the order of a bit stream's planes, and 8 for plain order.
  int stream_bits = 8;
  /// Whether a byte is an E4M3 float rather than an integer.
  bool e4m3 = false;

  /// Factors for which value = scale * code + bias. No coding has both a zero and a bias.
  BRAZEN_INLINE Factors with_zero_in_bias(const Factors& factors) const {
    return {factors.scale, biased ? factors.bias : factors.scale * static_cast<float>(-zero)};
  }

  /// The fewest bytes that hold a whole number of codes, and that number.
  constexpr int unit_bytes() const { return stream_bits / (stream_bits & -stream_bits); }
  constexpr int unit_codes() const { return 8 * unit_bytes() / stream_bits; }

  /// Which value the `i`th code stands for. A quad is the same code of four units; see `Stream`.
  constexpr int position(int i) const {
    // 1, 3 and 5 are their own inverses modulo 4.
    const int unit = i % 4 * unit_bytes() % 4;
    return (i / 4 / unit_codes() * 4 + unit) * unit_codes() + i / 4 % unit_codes();
  }
};

/// The bytes of one block of each row, starting `start` bytes into transposed words.
struct BlockLanes {
  const U32* words;
  int start;

  /// The four bytes at an even offset.
  BRAZEN_INLINE U32 word(int offset) const {
    const int at = start + offset;
    return at % 4 == 0 ? words[at / 4] : words[at / 4] >> 16 | words[at / 4 + 1] << 16;
  }
  /// Bits [from, from + count) of one byte, as a number.
  BRAZEN_INLINE U32 bits(int offset, int from, int count) const {
    const int at = start + offset;
    return (words[at / 4] >> (at % 4 * 8 + from)) & ((1U << count) - 1);
  }
  BRAZEN_INLINE F32 signed_byte(int offset) const {
    const int at = start + offset;
    return to_float(as<U32>(as<I32>(words[at / 4] << (24 - at % 4 * 8)) >> 24));
  }
  BRAZEN_INLINE F32 half(int offset) const {
    const int at = start + offset;
    return half_of(words[at / 4], at % 4 / 2);
  }

  /// As quant::planar_field, of the array at `offset`.
  template <int kBits, int kRun>
  BRAZEN_INLINE U32 field(int offset, int i) const {
    constexpr int kPlanes = 8 / kBits;
    return bits(offset + i / (kRun * kPlanes) * kRun + i % kRun, i / kRun % kPlanes * kBits, kBits);
  }
  /// Fields i to i + 3, a byte each, shifted left by `shift`.
  template <int kBits, int kRun>
  BRAZEN_INLINE U32 fields(int offset, int i, int shift = 0) const {
    constexpr int kPlanes = 8 / kBits;
    if constexpr (kRun == 1) {
      static_assert(kBits == 1);
      const int at = start + offset + i / 8;
      const uint32_t wanted = 0x08040201U << (i % 8);
      const U32 found = spread_byte(words[at / 4], at % 4) & wanted;
      return as<U32>(as<Bytes>(found) == as<Bytes>(wanted + U32{})) & in_every_byte(1U << shift);
    } else {
      const U32 quad = word(offset + i / (kRun * kPlanes) * kRun + i % kRun);
      return move_bits(quad, i / kRun % kPlanes * kBits, kBits, shift);
    }
  }
};

/// A little-endian stream of codes, in blocks of one step.
///
/// Plane p of four units is byte p of each. A unit is an odd number of bytes, so those four bytes
/// are at different places in their words, and masks alone gather them.
template <int kBits, int kStep>
struct Stream {
  static constexpr int kLength = kStep, kBytes = kStep * kBits / 8;
  static constexpr Coding kCoding{kStep, (1 << kBits) - 1, 0, true, kBits};

  BRAZEN_INLINE static U32 quad(BlockLanes block, int i) {
    const int first_word = i / 4 / kCoding.unit_codes() * kCoding.unit_bytes();
    const int bit = i / 4 % kCoding.unit_codes() * kBits;
    const int in_first = 8 - bit % 8 < kBits ? 8 - bit % 8 : kBits;
    const U32 low = move_bits(plane(block, first_word, bit / 8), bit % 8, in_first);
    if (in_first == kBits) return low;
    return low | move_bits(plane(block, first_word, bit / 8 + 1), 0, kBits - in_first, in_first);
  }

 private:
  BRAZEN_INLINE static U32 plane(BlockLanes block, int first_word, int index) {
    if (kCoding.unit_bytes() == 1) return block.word(4 * first_word);
    U32 gathered{};
    BRAZEN_UNROLL
    for (int unit = 0; unit < 4; ++unit) {
      const int byte = unit * kCoding.unit_bytes() + index;
      gathered |= block.word(4 * (first_word + byte / 4)) & 0xffU << (byte % 4 * 8);
    }
    // Every plane must have its units in the same order as the first.
    const int turn = index % 4 * 8;
    return turn == 0 ? gathered : gathered >> turn | gathered << (32 - turn);
  }
};

struct Mxfp8 : Stream<8, 32> {
  static constexpr Coding kCoding{.step = 32, .largest = 255, .e4m3 = true};
};

/// E2M1 codes as the E4M3 floats that equal them. Unlike integers, these keep a zero's sign.
template <int kStep>
struct Fp4AsFloats : Stream<4, kStep> {
  static constexpr Coding kCoding{.step = kStep, .largest = 255, .stream_bits = 4, .e4m3 = true};
  static constexpr uint8_t kLevels[16] = {0x00, 0x30, 0x38, 0x3c, 0x40, 0x44, 0x48, 0x4c,
                                          0x80, 0xb0, 0xb8, 0xbc, 0xc0, 0xc4, 0xc8, 0xcc};

  BRAZEN_INLINE static U32 quad(BlockLanes block, int i) {
    return look_up(kLevels, Stream<4, kStep>::quad(block, i));
  }
};

/// E2M1 codes as a number of halves.
template <int kStep>
struct Fp4AsIntegers : Stream<4, kStep> {
  static constexpr Coding kCoding{.step = kStep, .largest = 24, .zero = 12, .stream_bits = 4};
  static constexpr uint8_t kLevels[16] = {12, 13, 14, 15, 16, 18, 20, 24,
                                          12, 11, 10, 9,  8,  6,  4,  0};
  static constexpr float kScaleFactor = 0.5F;

  BRAZEN_INLINE static U32 quad(BlockLanes block, int i) {
    return look_up(kLevels, Stream<4, kStep>::quad(block, i));
  }
};

template <class Layout>
struct Gguf {
  using Block = Layout;
  static constexpr int kLength = Block::kLength, kBytes = sizeof(Block);
};

/// A block of 32 values with one float16 scale, and perhaps a bias.
template <class Block>
struct SmallBlock : Gguf<Block> {
  BRAZEN_INLINE static Factors factors(BlockLanes block, int /*step*/) {
    Factors factors{block.half(offsetof(Block, scale)), F32{}};
    if constexpr (requires { &Block::bias; }) factors.bias = block.half(offsetof(Block, bias));
    return factors;
  }
};

template <class Block, int kZero>
struct Q4 : SmallBlock<Block> {
  static constexpr Coding kCoding{32, 15, kZero, kZero == 0};

  BRAZEN_INLINE static U32 quad(BlockLanes block, int i) {
    return block.fields<4, 16>(offsetof(Block, codes), i);
  }
};

template <class Block, int kZero>
struct Q5 : SmallBlock<Block> {
  static constexpr Coding kCoding{32, 31, kZero, kZero == 0};

  BRAZEN_INLINE static U32 quad(BlockLanes block, int i) {
    return block.fields<1, 1>(offsetof(Block, high), i, 4) |
           block.fields<4, 16>(offsetof(Block, low), i);
  }
};

struct Q8 : SmallBlock<quant::BlockQ8_0> {
  static constexpr Coding kCoding{32, 255, 128};

  BRAZEN_INLINE static U32 quad(BlockLanes block, int i) {
    return block.word(offsetof(Block, codes) + i) ^ in_every_byte(0x80);
  }
};

struct Q2K : Gguf<quant::BlockQ2K> {
  static constexpr Coding kCoding{16, 3, 0, true};

  BRAZEN_INLINE static U32 quad(BlockLanes block, int i) {
    return block.fields<2, 32>(offsetof(Block, codes), i);
  }
  BRAZEN_INLINE static Factors factors(BlockLanes block, int step) {
    const int part = offsetof(Block, parts) + step;
    return {block.half(offsetof(Block, scale)) * to_float(block.bits(part, 0, 4)),
            -block.half(offsetof(Block, minimum)) * to_float(block.bits(part, 4, 4))};
  }
};

struct Q3K : Gguf<quant::BlockQ3K> {
  static constexpr Coding kCoding{16, 7, 4};

  BRAZEN_INLINE static U32 quad(BlockLanes block, int i) {
    return block.fields<1, 32>(offsetof(Block, high), i, 2) |
           block.fields<2, 32>(offsetof(Block, low), i);
  }
  BRAZEN_INLINE static Factors factors(BlockLanes block, int step) {
    const int first = step / 4 * 4;
    const U32 parts = block.fields<2, 4>(offsetof(Block, parts_high), first, 4) |
                      block.fields<4, 8>(offsetof(Block, parts_low), first);
    return {block.half(offsetof(Block, scale)) * to_float(byte_of(parts, step % 4) - 32U), F32{}};
  }
};

/// A block that begins with a quant::PartsHeader.
template <class Block>
struct WithParts : Gguf<Block> {
  BRAZEN_INLINE static Factors factors(BlockLanes block, int step) {
    using Header = quant::PartsHeader;
    const auto part = [&](int offset, int rest_bit) __attribute__((always_inline)) {
      const U32 first = block.word(offset);
      const U32 rest = block.word(offsetof(Header, rest));
      const U32 four = step < 4 ? move_bits(first, 0, 6)
                                : move_bits(first, 6, 2, 4) | move_bits(rest, rest_bit, 4);
      return to_float(byte_of(four, step % 4));
    };
    return {block.half(offsetof(Header, scale)) * part(offsetof(Header, scales), 0),
            -block.half(offsetof(Header, minimum)) * part(offsetof(Header, minimums), 4)};
  }
};

struct Q4K : WithParts<quant::BlockQ4K> {
  static constexpr Coding kCoding{32, 15, 0, true};

  BRAZEN_INLINE static U32 quad(BlockLanes block, int i) {
    return block.fields<4, 32>(offsetof(Block, codes), i);
  }
};

struct Q5K : WithParts<quant::BlockQ5K> {
  static constexpr Coding kCoding{32, 31, 0, true};

  BRAZEN_INLINE static U32 quad(BlockLanes block, int i) {
    return block.fields<1, 32>(offsetof(Block, high), i, 4) |
           block.fields<4, 32>(offsetof(Block, low), i);
  }
};

struct Q6K : Gguf<quant::BlockQ6K> {
  static constexpr Coding kCoding{16, 63, 32};

  BRAZEN_INLINE static U32 quad(BlockLanes block, int i) {
    return block.fields<2, 32>(offsetof(Block, high), i, 4) |
           block.fields<4, 64>(offsetof(Block, low), i);
  }
  BRAZEN_INLINE static Factors factors(BlockLanes block, int step) {
    return {block.half(offsetof(Block, scale)) * block.signed_byte(offsetof(Block, parts) + step),
            F32{}};
  }
};

/// Codes that stand for quant::iq4_level.
template <class Block>
struct Iq4Codes {
  static constexpr Coding kCoding{32, 255, 128};
  static constexpr auto kTable = [] {
    struct {
      uint8_t levels[16];
    } table{};
    for (int code = 0; code < 16; ++code) table.levels[code] = quant::iq4_level(code) + 128;
    return table;
  }();

  BRAZEN_INLINE static U32 quad(BlockLanes block, int i) {
    return look_up(kTable.levels, block.fields<4, 16>(offsetof(Block, codes), i));
  }
};

struct Iq4Nl : SmallBlock<quant::BlockIq4Nl>, Iq4Codes<quant::BlockIq4Nl> {};

struct Iq4Xs : Gguf<quant::BlockIq4Xs>, Iq4Codes<quant::BlockIq4Xs> {
  BRAZEN_INLINE static Factors factors(BlockLanes block, int step) {
    const U32 part = block.field<2, 1>(offsetof(Block, parts_high), step) << 4 |
                     block.field<4, 1>(offsetof(Block, parts_low), step);
    return {block.half(offsetof(Block, scale)) * to_float(part - 32U), F32{}};
  }
};

}  // namespace brazen::cpu::BRAZEN_ISA
