#pragma once

// Decoders for GGUF's IQ1, IQ2 and IQ3 blocks (quant/grid_blocks.h).
//
// A grid stays in global memory, at 16 bits a point. So it is 4 to 32 lines of the L1 cache, and no
// kernel has to stage it. A point's fields are the selectors with which one `prmt` picks the levels
// of four values.
//
// The decoders are templates, so that a kernel has only the grid that it uses.

#include "cuda/kernels/quant/formats/gguf.cuh"
#include "quant/grid_blocks.h"

namespace brazen::cuda::mode {

/// Of eight fields, the first four go to the low halves of the nibbles, and the rest above them.
template <class Block>
constexpr auto as_selectors() {
  quant::Points<typename Block::Grid> points;
  if constexpr (Block::kStreamBits == 2) {
    for (unsigned short& point : points.at) {
      const unsigned bytes = (point & 0xf00f) | (point & 0xf0) << 4 | (point >> 4 & 0xf0);
      point = (bytes & 0xc3c3) | (bytes & 0x0c0c) << 2 | (bytes >> 2 & 0x0c0c);
    }
  }
  return points;
}
template <class Block>
__device__ const quant::Points<typename Block::Grid> kSelectors = as_selectors<Block>();

/// The first four fields of `kBits` bits, a byte each.
template <int kBits>
__forceinline__ uint32_t spread_fields(uint32_t fields) {
  constexpr uint32_t kTwo = (1 << 2 * kBits) - 1;
  const uint32_t halves = (fields & kTwo) | (fields << (16 - 2 * kBits) & kTwo << 16);
  return byte_fields<kBits>(halves | halves << (8 - kBits), 0);
}

/// A decoder's `load` fills these members.
template <class Decoder, class Block, class Levels>
struct GridDecoder : BlockDecoder<Decoder, Block, Levels, false, kChunk / Block::kStep> {
  static constexpr int kPoints = 2 * Block::kStreamBits, kPartner = 4;
  uint32_t points[kPoints];
  uint32_t scale, parts;  ///< The latter has a byte for each step.

  void find(int point, uint32_t index) { points[point] = __ldg(kSelectors<Block>.at + index); }
  /// Each word has a byte of four indices. Those of `high` are under 128.
  void find_four(int first, uint32_t low, uint32_t high = 0) {
#pragma unroll
    for (int i = 0; i < 4; ++i) find(first + i, prmt(low, high, 0xcc40 + 0x11 * i));
  }
  /// The selector of the levels in slots `4 * word` and up.
  uint32_t selector(int word) const {
    return kPoints == 8 ? points[word] : points[word / 2] >> word % 2 * 2 & 0x3333;
  }
  ScaleBias scale_bias(int step) const {
    constexpr float kUnit = 1.0F / Block::kDivisor;
    return {half_at(scale) * fmaf(IntegerLevels<4>::one(parts, step), 2 * kUnit, kUnit)};
  }
};

template <class Decoder, class Block>
struct Iq1 : GridDecoder<Decoder, Block, IntegerLevels<5, 16>> {
  uint32_t minus[4];  ///< 1 if the point's eighth is taken away.

  uint32_t codes(int word) const {
    return prmt(0x191109 - 0x020202 * minus[word / 2], 0, this->selector(word));
  }
};

template <class Block>
struct Iq1S : Iq1<Iq1S<Block>, Block> {
  static Iq1S load(const Block& block, unsigned chunk) {
    const uint32_t step = block.steps[chunk];
    Iq1S own;
    own.find_four(0, Words<1, 2>(block.low + 4 * chunk)[0], spread_fields<3>(step));
    for (uint32_t& each : own.minus) each = step >> 15;
    own.scale = block.scale;
    own.parts = step >> 12 & 7;
    return own;
  }
};
using iq1_s = Iq1S<quant::BlockIq1S>;

template <class Block>
struct Iq1M : Iq1<Iq1M<Block>, Block> {
  static Iq1M load(const Block& block, unsigned chunk) {
    const uint32_t high = load_as<uint16_t>(block.high + 2 * chunk);
    const Words<2, 8> parts(block.parts);
    Iq1M own;
    own.find_four(0, load_as<uint32_t>(block.low + 4 * chunk), spread_fields<4>(high & 0x7777));
#pragma unroll
    for (int i = 0; i < 4; ++i) own.minus[i] = high >> (4 * i + 3) & 1;
    const uint32_t tops = byte_fields<4>(prmt(parts[0], parts[1], 0x7531), 4);
    own.scale = prmt(tops | tops >> 4, 0, 0x20);
    const uint32_t both = chunk < 4 ? parts[0] : parts[1];
    own.parts = spread_fields<3>(both >> (chunk / 2 % 2 * 16 + chunk % 2 * 6));
    return own;
  }
};
using iq1_m = Iq1M<quant::BlockIq1M>;

/// Its numbers are a sign and a magnitude, so nothing is negated.
template <class Decoder, class Block>
struct SignedGrid : GridDecoder<Decoder, Block, IntegerLevels<7>> {
  uint32_t signs[4];  ///< Of eight values each.

  template <int kFirst>
  static constexpr uint32_t kMagnitudes = [] {
    uint32_t bytes = 0;
    for (int i = kFirst; i < kFirst + 4 && i < Block::Levels::kCount; ++i)
      bytes |= Block::Levels::kMagnitudes[i] << i % 4 * 8;
    return bytes;
  }();

  void set_seven_signs(int i, uint32_t seven) { signs[i] = and_or(__popc(seven) << 7, 128, seven); }
  void set_signs(uint32_t bytes) {
#pragma unroll
    for (int i = 0; i < 4; ++i) signs[i] = prmt(bytes, 0, 0x4440 + i);
  }
  /// From a quant::SignsAndScale.
  void set_signs_and_part(uint32_t word) {
#pragma unroll
    for (int i = 0; i < 4; ++i) set_seven_signs(i, word >> 7 * i & 127);
    this->parts = word >> 28;
  }

  uint32_t halves(int number) const {
    const int word = number / 2;
    // Blocks are flat, so this adds zero. A constant would be moved to a register for every use.
    const uint32_t magnitudes =
        prmt(kMagnitudes<0> + threadIdx.z, kMagnitudes<4>, this->selector(word));
    // The product moves four signs to the tops of the bytes, the last one first.
    const uint32_t tops = signs[word / 2] * (0x80402010U >> word % 2 * 4) & 128 * kEachByte;
    return prmt(magnitudes, tops, number % 2 == 0 ? 0x6170 : 0x4352);
  }
};

template <class Block>
struct Iq2Xxs : SignedGrid<Iq2Xxs<Block>, Block> {
  static Iq2Xxs load(const Block& block, unsigned chunk) {
    const Words<2, 2> step(block.steps + chunk);
    Iq2Xxs own;
    own.find_four(0, step[0]);
    own.set_signs_and_part(step[1]);
    own.scale = block.scale;
    return own;
  }
};
using iq2_xxs = Iq2Xxs<quant::BlockIq2Xxs>;

template <class Block>
struct Iq2Xs : SignedGrid<Iq2Xs<Block>, Block> {
  static Iq2Xs load(const Block& block, unsigned chunk) {
    Iq2Xs own;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const uint32_t stored = block.points[4 * chunk + i];
      own.find(i, stored & 511);
      own.set_seven_signs(i, stored >> 9);
    }
    own.scale = block.scale;
    own.parts = spread_fields<4>(block.parts.bytes[chunk]);
    return own;
  }
};
using iq2_xs = Iq2Xs<quant::BlockIq2Xs>;

template <class Block>
struct Iq2S : SignedGrid<Iq2S<Block>, Block> {
  static Iq2S load(const Block& block, unsigned chunk) {
    Iq2S own;
    own.find_four(0, Words<1, 2>(block.low + 4 * chunk)[0], spread_fields<2>(block.high[chunk]));
    own.set_signs(Words<1, 2>(block.signs + 4 * chunk)[0]);
    own.scale = block.scale;
    own.parts = spread_fields<4>(block.parts.bytes[chunk]);
    return own;
  }
};
using iq2_s = Iq2S<quant::BlockIq2S>;

template <class Block>
struct Iq3Xxs : SignedGrid<Iq3Xxs<Block>, Block> {
  static Iq3Xxs load(const Block& block, unsigned chunk) {
    const Words<2, 2> low(block.low + 8 * chunk);
    Iq3Xxs own;
    own.find_four(0, low[0]);
    own.find_four(4, low[1]);
    own.set_signs_and_part(Words<1, 2>(block.steps + chunk)[0]);
    own.scale = block.scale;
    return own;
  }
};
using iq3_xxs = Iq3Xxs<quant::BlockIq3Xxs>;

template <class Block>
struct Iq3S : SignedGrid<Iq3S<Block>, Block> {
  static Iq3S load(const Block& block, unsigned chunk) {
    const Words<2, 2> low(block.low + 8 * chunk);
    const uint32_t high = block.high[chunk];
    Iq3S own;
    // The product moves bit i to bit 8 * i.
#pragma unroll
    for (int i = 0; i < 2; ++i)
      own.find_four(4 * i, low[i], (high >> 4 * i & 15) * 0x00204081U & kEachByte);
    own.set_signs(Words<1, 2>(block.signs + 4 * chunk)[0]);
    own.scale = block.scale;
    own.parts = block.parts.bytes[chunk / 2] >> chunk % 2 * 4 & 15;
    return own;
  }
};
using iq3_s = Iq3S<quant::BlockIq3S>;

}  // namespace brazen::cuda::mode
