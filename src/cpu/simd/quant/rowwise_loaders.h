#pragma once

// Operand loaders for int8_gemv_rowwise.cpp. They are a fast path, which a format need not have.
// They only fetch the words, which its decoder turns into codes, except for Q4_K.
//
// A tile is kLanes steps of 32 values from one row. Its codes are multiplied as they lie, in four
// parts that have a step in each segment, and its sums and scales come out with a lane for each
// step. A loader has:
//
//   Decoder                    the format's own
//   Scale                      the type in the arrays of scales and biases, uint8_t for E8M0, or
//   void kOverreach                 how many bytes after a tile may be read codes(tile, part) the
//   codes of one part, a byte each activations(lower, upper)  what they meet, from the halves of
//   those steps in Int8Step's order scale_bias(tile)           unless the format keeps those in
//   other arrays

#include "cpu/simd/formats/decoders.h"

namespace brazen::cpu::BRAZEN_ISA {

inline constexpr int kTileParts = 4, kPartSteps = kLanes / kTileParts;

/// The step that each lane has. Part `i` ends up in word `i` of every segment.
constexpr int step_of_lane(int lane) { return lane % 4 * kPartSteps + lane / 4; }
BRAZEN_INLINE U32 tile_steps() {
  return per_lane<U32>([](int i) -> uint32_t { return step_of_lane(i); });
}
constexpr int lane_of_step(int step) { return step % kPartSteps * 4 + step / kPartSteps; }

/// In each segment, the even words of `a` and then of `b`; and likewise the odd ones.
BRAZEN_INLINE Pair<U32> alternate_words(U32 a, U32 b) {
  constexpr auto kEven = [](int i) { return i % 4 / 2 * kLanes + i / 4 * 4 + i % 2 * 2; };
  return {shuffle(a, b, kEven), shuffle(a, b, [](int i) { return decltype(kEven){}(i) + 1; })};
}

/// By default, the first half of a step's codes meets the first half of its activations.
template <class Of, class T = void>
struct Loader {
  using Decoder = Of;
  using Scale = T;
  static constexpr int kBytes = kLanes * 32 / Of::kLength * Of::kBytes, kOverreach = 0;

  BRAZEN_INLINE static Pair<U32> activations(U32 lower, U32 upper) { return {lower, upper}; }
};

/// MLX's modes of 4 or 8 bits, whose decoders treat every word alike.
template <class Decoder, class T>
struct StreamLoader : Loader<Decoder, T> {
  static constexpr bool kNibbles = Decoder::kBytes == kSegment;

  BRAZEN_INLINE static Pair<U32> codes(const std::byte* tile, int64_t part) {
    const auto vector = [&](int64_t i) { return load<U32>(tile + i * sizeof(U32)); };
    const auto [lower, upper] = kNibbles ? Pair<U32>{vector(part)}
                                         : deinterleave<4>(vector(2 * part), vector(2 * part + 1));
    const U32 words[] = {lower, upper};
    return {Decoder::quad({words, 0}, 0), Decoder::quad({words, 0}, 4)};
  }
  BRAZEN_INLINE static Pair<U32> activations(U32 lower, U32 upper) {
    return kNibbles ? alternate_words(lower, upper) : Pair<U32>{lower, upper};
  }
};

/// Two segments hold one step in their low nibbles, and the next in their high ones.
struct Q4KLoader : Loader<Gguf<quant::BlockQ4K>> {
  using Block = quant::BlockQ4K;

  BRAZEN_INLINE static Pair<U32> codes(const std::byte* tile, int64_t part) {
    const int64_t step = part * kPartSteps;
    tile += step / 8 * sizeof(Block) + offsetof(Block, codes) + step % 8 * kSegment;
    // With two segments in a vector, loads can do the shuffling.
    const U32 first = kLanes == 8 ? broadcast_segment(tile) : load<U32>(tile);
    const U32 second = kLanes == 8 ? broadcast_segment(tile + kSegment) : swap_lanes<4>(first);
    const U32 shifts = as<U32>(lane_numbers()) & 4U;
    return {first >> shifts & in_every_byte(15), second >> shifts & in_every_byte(15)};
  }
  BRAZEN_INLINE static Pair<U32> activations(U32 lower, U32 upper) {
    if (kLanes == 8) return {lower, upper};
    constexpr auto kInTurn = [](int i) { return i / 4 % 2 * kLanes + i; };
    return {shuffle(lower, upper, kInTurn), shuffle(upper, lower, kInTurn)};
  }
  BRAZEN_INLINE static ScaleBias scale_bias(const std::byte* tile) {
    using Header = quant::PartsHeader;
    const U32 step = tile_steps();
    // The bytes of each lane's header that `indices` name.
    const auto pick = [&](U32 indices) __attribute__((always_inline)) {
      const U32 first = shuffle_bytes(broadcast_segment(tile), indices);
      if (kLanes == 8) return first;
      return step < 8U ? first : shuffle_bytes(broadcast_segment(tile + sizeof(Block)), indices);
    };
    // Scales are worked out in the low half of each lane, and minimums in the high half.
    constexpr uint32_t kBoth = 0x10001, kZeros = 0x80008000;
    constexpr uint32_t kFirst = offsetof(Header, scales) | offsetof(Header, minimums) << 16;
    constexpr uint32_t kRest = offsetof(Header, rest) * kBoth;
    const auto late = as<U32>(step % 8U >= 4U);
    const U32 first = pick(step % 4U * kBoth + (kZeros | kFirst));
    const U32 rest = pick((step % 4U * kBoth + (kZeros | kRest)) | ~late);
    const U32 early = first & (~late & 63 * kBoth), top = first >> 2 & (late & 48 * kBoth);
    const U32 scales = (early | top) & 0xffU, minimums = (early | top) >> 16;
    const F32 halves = widen_headers(tile);
    return {shuffle(halves, halves, [](int i) { return step_of_lane(i) / 8 * 2; }) *
                to_float(scales | (rest & 15U)),
            -shuffle(halves, halves, [](int i) { return step_of_lane(i) / 8 * 2 + 1; }) *
                to_float(minimums | rest >> 20)};
  }

 private:
  /// Each block's scale and minimum, in the first lanes.
  BRAZEN_INLINE static F32 widen_headers(const std::byte* tile) {
    Vec<uint32_t, kLanes / 2> halves{load<uint32_t>(tile)};
    if (kLanes == 16) halves[1] = load<uint32_t>(tile + sizeof(Block));
    return from_float16(as<U16>(halves));
  }
};

/// Blocks of one step: a float16 scale, and then one or two segments of codes.
template <class Block>
struct SmallBlockLoader : Loader<Gguf<Block>> {
  static constexpr int kOverreach = -kLanes * sizeof(Block) % sizeof(U32);

  BRAZEN_INLINE static Pair<U32> codes(const std::byte* tile, int64_t part) {
    tile += part * kPartSteps * sizeof(Block) + offsetof(Block, codes);
    // The decoder gets a whole segment where it looks for that segment's first word.
    U32 words[6] = {{}, load_segments(tile, sizeof(Block))};
    if (sizeof(Block::codes) > kSegment) words[5] = load_segments(tile + kSegment, sizeof(Block));
    return {Gguf<Block>::quad({words, 2}, 0), Gguf<Block>::quad({words, 2}, 16)};
  }
  BRAZEN_INLINE static ScaleBias scale_bias(const std::byte* tile) {
    // A block is an odd number of halves, so no two scales are at the same place in their vectors.
    constexpr int kGap = sizeof(Block) / 2, kHalves = 2 * kLanes;
    static_assert(kGap % 2 == 1 && offsetof(Block, scale) == 0);
    Shorts owners = Shorts{} - 1, merged = load<Shorts>(tile);
    BRAZEN_UNROLL
    for (int at = 0; at < kLanes * kGap; at += kGap)
      owners[at % kHalves] = static_cast<int16_t>(at / kHalves);
    BRAZEN_UNROLL
    for (int i = 1; i <= (kLanes - 1) * kGap / kHalves; ++i)
      merged = owners == static_cast<int16_t>(i) ? load<Shorts>(tile + i * sizeof(Shorts)) : merged;
    const auto halves =
        shuffle(merged, merged, [](int i) { return step_of_lane(i) * kGap % kHalves; });
    return {from_float16(as<U16>(halves)), F32{}};
  }
};

}  // namespace brazen::cpu::BRAZEN_ISA
