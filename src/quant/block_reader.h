#pragma once

// Runs the decoders of blocks.h: on one block here, and on vectors of them in cpu/simd/formats/.

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "quant/format.h"
#include "quant/grid_blocks.h"

namespace brazen::quant {

/// The arithmetic that C++ has no operator for, on one block.
struct OneLane {
  using Word = uint32_t;
  using Signed = int32_t;

  /// The word is a signed number.
  static float to_float(Word word) { return static_cast<float>(static_cast<Signed>(word)); }
  /// The float16 in the low (0) or high (1) half.
  static float half_of(Word word, int index) { return from_half(word >> (16 * index)); }
  static Word byte_of(Word quad, int index) { return quad >> (8 * index) & 0xffU; }
  /// Byte i is 0xff if bit `first` + i * `gap` is set, and otherwise 0. The gap is 1 or 2, and the
  /// four bits lie in one byte.
  static Word bits_to_bytes(Word word, int first, int gap) {
    const Word moved =
        gap == 1 ? (word >> first & 15U) * 0x204081U : (word >> first & 0x55U) * 0x41041U;
    return (moved & in_every_byte(1)) * 0xffU;
  }
  /// Replaces each byte, which must be under 16, by that entry of the table.
  static Word look_up(const Byte (&table)[16], Word quad) {
    Word found = 0;
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) found |= Word{table[byte_of(quad, i)]} << (8 * i);
    return found;
  }
  /// Replaces each byte, as a fraction of 256, by its digit in base 3 at `place` after the point.
  static Word ternary_digits(Word quad, int place) {
    constexpr Word kPowers[] = {1, 3, 9, 27, 81};
    Word digits = 0;
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i)
      digits |= byte_of(quad, i) * kPowers[place] % 256 * 3 / 256 << 8 * i;
    return digits;
  }
  /// Replaces the index in each half of `count` words by that point of a grid.
  static void find_points(const uint16_t* grid, int /*size*/, Word* pairs, int count) {
    for (int i = 0; i < count; ++i)
      pairs[i] = grid[pairs[i] & 0xffffU] | Word{grid[pairs[i] >> 16]} << 16;
  }
};

/// The points of a block with a grid follow its own words, from this word on.
inline constexpr int kPointsAt = 28;

/// Stands in for every block of its type. A decoder's fields only tell the reader where to look.
template <class Block>
inline constexpr Block kLayout{};

/// Reads the fields of a block that is held as 32-bit words, with a lane for each block.
template <class Lanes>
struct BlockReader : Lanes {
  using Word = typename Lanes::Word;

  /// The four bytes at a field whose offset is even.
  BRAZEN_DECODER word(const auto& field) const {
    const int at = offset_of(field);
    return at % 4 == 0 ? words[at / 4] : words[at / 4] >> 16 | words[at / 4 + 1] << 16;
  }
  /// Bits [from, from + count) of a byte, or of a 16-bit field, as a number.
  BRAZEN_DECODER bits(const auto& field, int from, int count) const {
    const int at = offset_of(field);
    return (words[at / 4] >> (at % 4 * 8 + from)) & ((1U << count) - 1);
  }
  BRAZEN_DECODER signed_byte(const signed char& field) const {
    const int at = offset_of(field);
    const auto top = __builtin_bit_cast(typename Lanes::Signed, words[at / 4] << (24 - at % 4 * 8));
    return Lanes::to_float(__builtin_bit_cast(Word, top >> 24));
  }
  BRAZEN_DECODER half(const HalfBits& field) const {
    const int at = offset_of(field);
    return Lanes::half_of(words[at / 4], at % 4 / 2);
  }
  BRAZEN_DECODER single(const float& field) const {
    return __builtin_bit_cast(decltype(Lanes::to_float(Word{})), word(field));
  }
  /// Two neighbouring fields of `count` bits, at bit `to` of each half. They start at bit `from` of
  /// `field`, and end within an aligned 16 bits.
  BRAZEN_DECODER two(const auto& field, int from, int count, int to = 0) const {
    const int at = offset_of(field);
    return two_fields(words[at / 4], at % 4 * 8 + from, count, to, count);
  }
  BRAZEN_DECODER points(int pair) const { return words[kPointsAt + pair]; }

  template <int kBits, int kWidth, int kCount>
  BRAZEN_DECODER field(const Planes<kBits, kWidth, kCount>& planes, int i) const {
    return bits(planes.bytes[planes.byte_of(i)], planes.bit_of(i), kBits);
  }
  /// Fields i to i + 3, a byte each, shifted left by `shift`.
  template <int kBits, int kWidth, int kCount>
  BRAZEN_DECODER fields(const Planes<kBits, kWidth, kCount>& planes, int i, int shift = 0) const {
    const Byte& first = planes.bytes[planes.byte_of(i)];
    if constexpr (kWidth == 1) {
      static_assert(kBits == 1);
      const int at = offset_of(first);
      return Lanes::bits_to_bytes(words[at / 4], at % 4 * 8 + i % 8, 1) &
             in_every_byte(1U << shift);
    } else {
      return move_bits(word(first), planes.bit_of(i), kBits, shift);
    }
  }

  BRAZEN_DECODER offset_of(const auto& field) const -> int {
    return start + (reinterpret_cast<const Byte*>(&field) - static_cast<const Byte*>(layout));
  }

  const Word* words;
  int start;  ///< The block's first byte among the words.
  const void* layout;
};

template <class Block>
concept HasBias = requires(BlockReader<OneLane> read) { kLayout<Block>.step_bias(read, 0); };

template <class Block>
concept HasGrid = requires { typename Block::Grid; };

template <class Block>
concept IsNf4 = std::is_same_v<Block, BlockNf4>;

inline constexpr Nf4Levels kNf4;

/// The bits in a field of the stream whose order a block's codes come in. 8 is plain order.
template <class Block>
inline constexpr int kStreamBitsOf = 8;
template <HasGrid Block>
inline constexpr int kStreamBitsOf<Block> = Block::kStreamBits;

/// The words that a block needs for its points.
template <class Block>
inline constexpr int kWordsWithPoints = HasGrid<Block> ? kPointsAt + 8 * kStreamBitsOf<Block> : 0;

template <class Grid>
inline constexpr Points<Grid> kPoints;

/// Puts a block's points after its words, if it has a grid.
template <class Block, class Lanes>
BRAZEN_DECODER add_points([[maybe_unused]] typename Lanes::Word* words) {
  if constexpr (HasGrid<Block>) {
    static_assert(sizeof(Block) <= sizeof(uint32_t[kPointsAt]));
    constexpr int kPairs = kWordsWithPoints<Block> - kPointsAt;
    const BlockReader<Lanes> read{{}, words, 0, &kLayout<Block>};
#pragma GCC unroll 32
    for (int pair = 0; pair < kPairs; ++pair)
      words[kPointsAt + pair] = kLayout<Block>.indices(read, pair);
    const auto& grid = kPoints<typename Block::Grid>;
    Lanes::find_points(grid.at, grid.kCount, words + kPointsAt, kPairs);
  }
}

/// Writes the kLength values of the block at `stored`. Every kernel that decodes weights gives the
/// same float32, so the order of the float operations matters.
template <class Block, class T>
void decode_block(const void* stored, T* values) {
  uint32_t words[HasGrid<Block> ? kWordsWithPoints<Block> : sizeof(Block) / 4 + 2] = {};
  std::memcpy(words, stored, sizeof(Block));
  add_points<Block, OneLane>(words);
  // A quad has the same field of four bytes of a stream.
  constexpr int kInByte = 8 / kStreamBitsOf<Block>;
  const Block& block = kLayout<Block>;
  const BlockReader<OneLane> read{{}, words, 0, &block};
  for (int step = 0; step < Block::kLength / Block::kStep; ++step) {
    const float scale = block.step_scale(read, step);
    float bias = 0;
    if constexpr (HasBias<Block>) bias = block.step_bias(read, step);
    for (int i = step * Block::kStep; i < (step + 1) * Block::kStep; i += 4) {
      const uint32_t quad = block.quad(read, i);
#pragma GCC unroll 4
      for (int j = 0; j < 4; ++j) {
        const uint32_t code = read.byte_of(quad, j);
        const float scaled =
            scale * (IsNf4<Block> ? kNf4.at[code] : read.to_float(code - Block::kZero));
        values[(i / 4 / kInByte * 4 + j) * kInByte + i / 4 % kInByte] =
            HasBias<Block> ? scaled + bias : scaled;
      }
    }
  }
}

/// Calls the template lambda `visitor` with the block of a format that has no separate scales.
template <class Visitor>
decltype(auto) visit_block(const Format& format, Visitor visitor) {
  switch (format.encoding) {
#define BRAZEN_BLOCK_FORMAT(id, mode, Block, ...) \
  case Encoding::mode:                            \
    return visitor.template operator()<Block>();
#include "quant/block_formats.inc"
    default:
      __builtin_unreachable();
  }
}

}  // namespace brazen::quant
