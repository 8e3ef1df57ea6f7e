#pragma once

// Decoders for GGUF's blocks. Each gives what the block's own `value` does (quant/blocks.h).

#include "cuda/kernels/quant/runs.cuh"
#include "quant/blocks.h"

namespace brazen::cuda {

__forceinline__ float half_at(uint32_t word, int half = 0) {
  return widen(Half{static_cast<uint16_t>(word >> 16 * half)});
}

/// `Decoder::Raw` is made from a block and the number of a run in it.
template <class Decoder, class BlockType, class LevelsType, bool kBiased = false,
          int kLineCount = 1>
struct Blocks {
  using Block = BlockType;
  using Levels = LevelsType;
  static constexpr int kGroup = Block::kLength, kGroupBytes = sizeof(Block);
  static constexpr int kLines = kLineCount, kPartner = 1, kScaleBytes = 0;
  static constexpr int kAlignment = alignment_of(kGroupBytes);
  static constexpr bool kHasBias = kBiased;
  static constexpr int position(int slot) { return slot; }
  static constexpr int slot(int position) { return position; }

  template <int kCount, int kOffset = 0>
  using WordsAt = Words<kCount, alignment_of(kGroupBytes | kOffset)>;

  template <class Index>
  static auto fetch(const Packed& row, Index run) {
    constexpr int kShift = kGroup == kRun ? 0 : 3;
    return Decoder::fetch_from(reinterpret_cast<const Block*>(row.codes)[run >> kShift],
                               static_cast<unsigned>(run) & ((1 << kShift) - 1));
  }
};

/// Q4_0, Q4_1, Q5_0 and Q5_1: a scale, perhaps a bias, perhaps fifth bits, and 16 bytes of nibbles.
template <class Block, int kBits, bool kBiased>
struct Nibbles : Blocks<Nibbles<Block, kBits, kBiased>, Block,
                        IntegerLevels<kBits, kBiased ? 0 : 1 << (kBits - 1)>, kBiased> {
  static constexpr int kHeader = kBiased ? 4 : 2;
  struct Raw {
    uint32_t header;
    typename Nibbles::template WordsAt<kBits, kHeader> words;
  };

  static Raw fetch_from(const Block& block, int) {
    return {kBiased ? load_as<uint32_t>(&block) : block.scale,
            decltype(Raw::words)(reinterpret_cast<const uint8_t*>(&block) + kHeader)};
  }
  static uint32_t codes(const Raw& raw, int word) {
    const uint32_t low = byte_fields<4>(raw.words[kBits - 4 + word % 4], word / 4 * 4);
    if constexpr (kBits == 4) return low;
    // The product moves bit i to bit 8 * i + 4.
    return low | ((raw.words[0] >> 4 * word & 15) * 0x02040810U & 16 * kEachByte);
  }
  static Line line(const Raw& raw, int) { return {half_at(raw.header), half_at(raw.header, 1)}; }
};

struct Q8_0 : Blocks<Q8_0, quant::BlockQ8_0, IntegerLevels<8, 128>> {
  struct Raw {
    uint32_t scale;
    WordsAt<8> words;
  };

  static Raw fetch_from(const Block& block, int) { return {block.scale, WordsAt<8>(block.codes)}; }
  static uint32_t codes(const Raw& raw, int word) { return raw.words[word] ^ 128 * kEachByte; }
  static Line line(const Raw& raw, int) { return {half_at(raw.scale), 0}; }
};

struct Q2K : Blocks<Q2K, quant::BlockQ2K, IntegerLevels<2>, true, 2> {
  struct Raw {
    WordsAt<8> words;
    uint32_t parts, units;
    unsigned run;
  };

  static Raw fetch_from(const Block& block, unsigned run) {
    return {WordsAt<8>(block.codes + run / 4 * 32), load_as<uint16_t>(block.parts + 2 * run),
            load_as<uint32_t>(&block.scale), run};
  }
  static uint32_t codes(const Raw& raw, int word) {
    return byte_fields<2>(raw.words[word], raw.run % 4 * 2);
  }
  static Line line(const Raw& raw, int half) {
    return {half_at(raw.units) * Levels::one(byte_fields<4>(raw.parts, 0), half),
            -half_at(raw.units, 1) * Levels::one(byte_fields<4>(raw.parts, 4), half)};
  }
};

struct Q3K : Blocks<Q3K, quant::BlockQ3K, IntegerLevels<3, 4>, false, 2> {
  struct Raw {
    WordsAt<8> high, low;
    uint32_t parts_low, parts_high, scale;
    unsigned run;
  };

  static Raw fetch_from(const Block& block, unsigned run) {
    return {WordsAt<8>(block.high),
            WordsAt<8>(block.low + run / 4 * 32),
            load_as<uint16_t>(block.parts_low + run % 4 * 2),
            load_as<uint16_t>(block.parts_high + run % 2 * 2),
            block.scale,
            run};
  }
  static uint32_t codes(const Raw& raw, int word) {
    return byte_fields<2>(raw.low[word], raw.run % 4 * 2) |
           byte_fields<1>(raw.high[word], raw.run, 2);
  }
  static Line line(const Raw& raw, int half) {
    const uint32_t parts = byte_fields<4>(raw.parts_low, raw.run / 4 * 4) |
                           byte_fields<2>(raw.parts_high, raw.run / 2 * 2, 4);
    return {half_at(raw.scale) * IntegerLevels<6, 32>::one(parts, half), 0};
  }
};

/// The line of a part, from the words of a quant::PartsHeader.
__forceinline__ Line line_of_part(const Words<4, 16>& header, unsigned part) {
  const auto steps = [&](int which) {
    const uint32_t own = header[1 + which];
    const uint32_t early = byte_fields<6>(own, 0);
    const uint32_t late = byte_fields<2>(own, 6, 4) | byte_fields<4>(header[3], 4 * which);
    const uint32_t four = part < 4 ? early : late;
    return IntegerLevels<6>::one(four, part % 4);
  };
  return {half_at(header[0]) * steps(0), -half_at(header[0], 1) * steps(1)};
}

struct Q4K : Blocks<Q4K, quant::BlockQ4K, IntegerLevels<4>, true> {
  struct Raw {
    WordsAt<4> header;
    WordsAt<8> words;
    unsigned run;
  };

  static Raw fetch_from(const Block& block, unsigned run) {
    return {WordsAt<4>(&block.header), WordsAt<8>(block.codes + run / 2 * 32), run};
  }
  static uint32_t codes(const Raw& raw, int word) {
    return byte_fields<4>(raw.words[word], raw.run % 2 * 4);
  }
  static Line line(const Raw& raw, int) { return line_of_part(raw.header, raw.run); }
};

struct Q5K : Blocks<Q5K, quant::BlockQ5K, IntegerLevels<5>, true> {
  struct Raw {
    WordsAt<4> header;
    WordsAt<8> high, low;
    unsigned run;
  };

  static Raw fetch_from(const Block& block, unsigned run) {
    return {WordsAt<4>(&block.header), WordsAt<8>(block.high), WordsAt<8>(block.low + run / 2 * 32),
            run};
  }
  static uint32_t codes(const Raw& raw, int word) {
    return byte_fields<4>(raw.low[word], raw.run % 2 * 4) |
           byte_fields<1>(raw.high[word], raw.run, 4);
  }
  static Line line(const Raw& raw, int) { return line_of_part(raw.header, raw.run); }
};

struct Q6K : Blocks<Q6K, quant::BlockQ6K, IntegerLevels<6, 32>, false, 2> {
  static constexpr int kPartner = 2;
  struct Raw {
    WordsAt<8> low, high;
    uint32_t parts, scale;
    unsigned run;
  };

  static Raw fetch_from(const Block& block, unsigned run) {
    return {WordsAt<8>(block.low + run / 4 * 64 + run % 2 * 32),
            WordsAt<8>(block.high + run / 4 * 32), load_as<uint16_t>(block.parts + 2 * run),
            block.scale, run};
  }
  static uint32_t codes(const Raw& raw, int word) {
    return byte_fields<4>(raw.low[word], (raw.run & 2) * 2) |
           byte_fields<2>(raw.high[word], raw.run % 4 * 2, 4);
  }
  static Line line(const Raw& raw, int half) {
    return {half_at(raw.scale) * IntegerLevels<8, 128>::one(raw.parts ^ 0x8080, half), 0};
  }
};

/// What IQ4_NL and IQ4_XS share. Their codes are 128 more than the levels, in the nibbles' order.
template <class Decoder, class Block>
struct Iq4 : Blocks<Decoder, Block, IntegerLevels<8, 128>> {
  static constexpr int position(int slot) { return slot / 2 + slot % 2 * 16; }
  static constexpr int slot(int position) { return position % 16 * 2 + position / 16; }

  template <int kFirst>
  static constexpr uint32_t kMagnitudes =
      (kFirst < 8 ? -1 : 1) *
      (quant::iq4_level(kFirst) + (quant::iq4_level(kFirst + 1) << 8) +
       (quant::iq4_level(kFirst + 2) << 16) + (quant::iq4_level(kFirst + 3) << 24));

  /// Magnitudes are under 128, so a nibble with its top bit set picks zero.
  template <class Raw>
  static uint32_t codes(const Raw& raw, int word) {
    const uint32_t nibbles = raw.words[word / 2], shift = word % 2 * 16;
    return 128 * kEachByte - prmt(kMagnitudes<0>, kMagnitudes<4>, nibbles >> shift) +
           prmt(kMagnitudes<8>, kMagnitudes<12>, (nibbles ^ 0x88888888U) >> shift);
  }
};

struct Iq4Nl : Iq4<Iq4Nl, quant::BlockIq4Nl> {
  struct Raw {
    uint32_t scale;
    WordsAt<4> words;
  };

  static Raw fetch_from(const Block& block, int) { return {block.scale, WordsAt<4>(block.codes)}; }
  static Line line(const Raw& raw, int) { return {half_at(raw.scale), 0}; }
};

struct Iq4Xs : Iq4<Iq4Xs, quant::BlockIq4Xs> {
  struct Raw {
    WordsAt<2> header;
    WordsAt<4> words;
    unsigned run;
  };

  static Raw fetch_from(const Block& block, unsigned run) {
    return {WordsAt<2>(&block), WordsAt<4>(block.codes + 16 * run), run};
  }
  static Line line(const Raw& raw, int) {
    const uint32_t part =
        (raw.header[0] >> (12 + 2 * raw.run) & 48) | (raw.header[1] >> 4 * raw.run & 15);
    return {half_at(raw.header[0]) * IntegerLevels<6, 32>::one(part, 0), 0};
  }
};

}  // namespace brazen::cuda
