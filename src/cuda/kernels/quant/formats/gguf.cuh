#pragma once

// Decoders for GGUF's blocks. Each gives what the block's own `value` does (quant/blocks.h).

#include "cuda/kernels/quant/formats/fields.cuh"
#include "quant/blocks.h"

namespace brazen::cuda::mode {

/// All that a decoder adds to this is its registers, `load(block, chunk of the block)`, `codes` and
/// `scale_bias`.
template <class Decoder, class BlockType, class LevelsType, bool kBiased = false,
          int kScaleCount = 1>
struct BlockDecoder {
  using Block = BlockType;
  using Levels = LevelsType;
  static constexpr int kGroup = Block::kLength, kGroupBytes = sizeof(Block);
  static constexpr int kScales = kScaleCount, kPartner = 1, kScaleBytes = 0;
  static constexpr int kAlignment = alignment_of(kGroupBytes);
  static constexpr bool kHasBias = kBiased;
  /// A block of one chunk stores them as float16. In a longer one they are products.
  template <class T>
  static constexpr bool kScalesFit = kIs<T, Half> && kGroup == kChunk;
  static constexpr int position(int slot) { return slot; }
  static constexpr int slot(int position) { return position; }

  template <int kCount>
  using BlockWords = Words<kCount, kAlignment>;
  template <class Planes>
  using Planar = PlanarFields<Planes, kAlignment>;

  static Decoder fetch(const Packed& row, uint64_t chunk) {
    constexpr int kChunks = kGroup / kChunk;
    return Decoder::load(reinterpret_cast<const Block*>(row.codes)[chunk / kChunks],
                         chunk % kChunks);
  }
};

/// A scale, perhaps a bias, perhaps fifth bits, and 16 bytes of nibbles.
template <class Block, int kBits, bool kBiased>
struct Legacy : BlockDecoder<Legacy<Block, kBits, kBiased>, Block,
                             IntegerLevels<kBits, kBiased ? 0 : 1 << (kBits - 1)>, kBiased> {
  static constexpr int kHeader = kBiased ? 4 : 2, kSpan = 16;
  uint32_t header;
  Words<kBits, alignment_of(sizeof(Block) | kHeader)> words;

  static Legacy load(const Block& block, unsigned) {
    const uint32_t header = kBiased ? load_as<uint32_t>(&block) : block.scale;
    return {{}, header, reinterpret_cast<const uint8_t*>(&block) + kHeader};
  }
  uint32_t codes(int word) const {
    const uint32_t low = byte_fields<4>(words[kBits - 4 + word % 4], word / 4 * 4);
    if constexpr (kBits == 4) return low;
    // The product moves bit i to bit 8 * i + 4.
    return low | ((words[0] >> 4 * word & 15) * 0x02040810U & 16 * kEachByte);
  }
  ScaleBias scale_bias(int) const { return {half_at(header), half_at(header, 1)}; }
};
using q4_0 = Legacy<quant::BlockQ4_0, 4, false>;
using q4_1 = Legacy<quant::BlockQ4_1, 4, true>;
using q5_0 = Legacy<quant::BlockQ5_0, 5, false>;
using q5_1 = Legacy<quant::BlockQ5_1, 5, true>;

struct q8_0 : BlockDecoder<q8_0, quant::BlockQ8_0, IntegerLevels<8, 128>> {
  uint32_t scale;
  BlockWords<8> words;

  static q8_0 load(const Block& block, unsigned) { return {{}, block.scale, block.codes}; }
  uint32_t codes(int word) const { return words[word] ^ 128 * kEachByte; }
  ScaleBias scale_bias(int) const { return {half_at(scale)}; }
};

struct q2_k : BlockDecoder<q2_k, quant::BlockQ2K, IntegerLevels<2>, true, 2> {
  Planar<decltype(Block::codes)> low;
  uint32_t parts, units;

  static q2_k load(const Block& block, unsigned chunk) {
    const uint32_t parts = load_as<uint16_t>(block.parts + 2 * chunk);
    return {{}, {block.codes, chunk}, parts, load_as<uint32_t>(&block.scale)};
  }
  uint32_t codes(int word) const { return low(word); }
  ScaleBias scale_bias(int half) const {
    return {half_at(units) * Levels::one(byte_fields<4>(parts, 0), half),
            -half_at(units, 1) * Levels::one(byte_fields<4>(parts, 4), half)};
  }
};

struct q3_k : BlockDecoder<q3_k, quant::BlockQ3K, IntegerLevels<3, 4>, false, 2> {
  Planar<decltype(Block::high)> high;
  Planar<decltype(Block::low)> low;
  uint32_t parts_low, parts_high, scale, chunk;

  static q3_k load(const Block& block, unsigned chunk) {
    const uint32_t low = load_as<uint16_t>(block.parts_low.bytes + chunk % 4 * 2);
    const uint32_t high = load_as<uint16_t>(block.parts_high.bytes + chunk % 2 * 2);
    return {{}, {block.high, chunk}, {block.low, chunk}, low, high, block.scale, chunk};
  }
  uint32_t codes(int word) const { return low(word) | high(word, 2); }
  ScaleBias scale_bias(int half) const {
    const uint32_t parts =
        byte_fields<4>(parts_low, chunk / 4 * 4) | byte_fields<2>(parts_high, chunk / 2 * 2, 4);
    return {half_at(scale) * IntegerLevels<6, 32>::one(parts, half)};
  }
};

/// A chunk's share of a quant::PartsHeader.
struct PartScales {
  /// The scale's field goes to one half of a word and the minimum's to the other. Read as a Half,
  /// a field counts subnormals, and widening it leaves the integer unit free.
  ScaleBias get() const {
    const uint32_t selector = 0x4400 + part % 4 * 0x1111;
    const uint32_t own = prmt(header[1], header[2], selector);
    const uint32_t rest = prmt(header[3], header[3] >> 4, selector);
    const uint32_t fields =
        part < 4 ? own & 63 * kEachHalf : (own >> 2 & 48 * kEachHalf) | (rest & 15 * kEachHalf);
    return {half_at(header[0]) * 0x1p24F * half_at(fields),
            half_at(header[0], 1) * -0x1p24F * half_at(fields, 1)};
  }

  Words<4, 16> header;
  unsigned part;
};

struct q4_k : BlockDecoder<q4_k, quant::BlockQ4K, IntegerLevels<4>, true> {
  static constexpr int kSpan = 32;
  PartScales scales;
  Planar<decltype(Block::codes)> low;

  static q4_k load(const Block& block, unsigned chunk) {
    return {{}, {&block.header, chunk}, {block.codes, chunk}};
  }
  uint32_t codes(int word) const { return low(word); }
  ScaleBias scale_bias(int) const { return scales.get(); }
};

struct q5_k : BlockDecoder<q5_k, quant::BlockQ5K, IntegerLevels<5>, true> {
  PartScales scales;
  Planar<decltype(Block::high)> high;
  Planar<decltype(Block::low)> low;

  static q5_k load(const Block& block, unsigned chunk) {
    return {{}, {&block.header, chunk}, {block.high, chunk}, {block.low, chunk}};
  }
  uint32_t codes(int word) const { return low(word) | high(word, 4); }
  ScaleBias scale_bias(int) const { return scales.get(); }
};

struct q6_k : BlockDecoder<q6_k, quant::BlockQ6K, IntegerLevels<6, 32>, false, 2> {
  static constexpr int kPartner = 2;
  Planar<decltype(Block::low)> low;
  Planar<decltype(Block::high)> high;
  uint32_t parts, scale;

  static q6_k load(const Block& block, unsigned chunk) {
    const uint32_t parts = load_as<uint16_t>(block.parts + 2 * chunk);
    return {{}, {block.low, chunk}, {block.high, chunk}, parts, block.scale};
  }
  uint32_t codes(int word) const { return low(word) | high(word, 4); }
  ScaleBias scale_bias(int half) const {
    return {half_at(scale) * IntegerLevels<8, 128>::one(parts ^ 0x8080, half)};
  }
};

/// What IQ4_NL and IQ4_XS share. Their codes are 128 more than the levels, in the nibbles' order.
template <class Decoder, class Block>
struct Iq4 : BlockDecoder<Decoder, Block, IntegerLevels<8, 128>> {
  typename Iq4::template BlockWords<4> words;

  static constexpr int position(int slot) { return slot / 2 + slot % 2 * 16; }
  static constexpr int slot(int position) { return position % 16 * 2 + position / 16; }

  template <int kFirst>
  static constexpr uint32_t kMagnitudes =
      (kFirst < 8 ? -1 : 1) *
      (quant::iq4_level(kFirst) + (quant::iq4_level(kFirst + 1) << 8) +
       (quant::iq4_level(kFirst + 2) << 16) + (quant::iq4_level(kFirst + 3) << 24));

  /// Magnitudes are under 128, so a nibble with its top bit set picks zero.
  uint32_t codes(int word) const {
    const uint32_t nibbles = words[word / 2], shift = word % 2 * 16;
    return 128 * kEachByte - prmt(kMagnitudes<0>, kMagnitudes<4>, nibbles >> shift) +
           prmt(kMagnitudes<8>, kMagnitudes<12>, (nibbles ^ 0x88888888U) >> shift);
  }
};

struct iq4_nl : Iq4<iq4_nl, quant::BlockIq4Nl> {
  uint32_t scale;

  static iq4_nl load(const Block& block, unsigned) {
    return {{{}, block.codes.bytes}, block.scale};
  }
  ScaleBias scale_bias(int) const { return {half_at(scale)}; }
};

struct iq4_xs : Iq4<iq4_xs, quant::BlockIq4Xs> {
  BlockWords<2> header;
  unsigned chunk;

  static iq4_xs load(const Block& block, unsigned chunk) {
    return {{{}, block.codes.bytes + 16 * chunk}, &block, chunk};
  }
  ScaleBias scale_bias(int) const {
    const uint32_t part = (header[0] >> (12 + 2 * chunk) & 48) | (header[1] >> 4 * chunk & 15);
    return {half_at(header[0]) * IntegerLevels<6, 32>::one(part, 0)};
  }
};

/// Each word of a chunk has bytes of its own, and a power of 3 that brings their digits to the top.
struct tq1_0 : BlockDecoder<tq1_0, quant::BlockTq1_0, IntegerLevels<2, 1>> {
  static constexpr int kPartner = 4;
  BlockWords<4> first, second;
  uint32_t scale, chunk;

  /// The last chunk's second half is four digits of one word, with which `second` then ends.
  static tq1_0 load(const Block& block, unsigned chunk) {
    const uint8_t* const first = chunk < 5 ? block.wide : block.narrow;
    return {{}, first, first + (chunk < 5 ? 16 : chunk == 7 ? 4 : 0), block.scale, chunk};
  }
  uint32_t halves(int number) const {
    const int word = number / 2;
    const bool is_last = word >= 4 && chunk == 7;
    const uint32_t bytes = word < 4 ? first[word] : is_last ? second[3] : second[word % 4];
    constexpr uint32_t kPowers = 0x1b090301;
    const uint32_t later = word < 4 ? 0x51090151 : 0x001b0351;
    const uint32_t power = prmt(kPowers, later, is_last ? word % 4 : chunk) & 255;
    return prmt((spread_pair(bytes, number % 2) * power & 255 * kEachHalf) * 3, 0, 0x4341);
  }
  ScaleBias scale_bias(int) const { return {half_at(scale)}; }
};

struct tq2_0 : BlockDecoder<tq2_0, quant::BlockTq2_0, IntegerLevels<2, 1>> {
  Planar<decltype(Block::codes)> low;
  uint32_t scale;

  static tq2_0 load(const Block& block, unsigned chunk) {
    return {{}, {block.codes, chunk}, block.scale};
  }
  uint32_t codes(int word) const { return low(word); }
  ScaleBias scale_bias(int) const { return {half_at(scale)}; }
};

}  // namespace brazen::cuda::mode
