#pragma once

// Operand loaders for int8_gemv_rowwise.cpp. They are a fast path, which a format need not have.
//
// A tile is kLanes steps of 32 values from one row. Its codes are multiplied as they lie, in four
// parts that have a step in each segment, and its sums and scales come out with a lane for each
// step. A loader has:
//
//   Decoder                    the format's own, whose sizes and coding it takes
//   Scale                      the type in the arrays of scales and biases, or void
//   kOverreach                 how many bytes after a tile may be read
//   codes(tile, part)          the codes of one part, a byte each
//   activations(lower, upper)  what they meet, from the halves of those steps in Int8Step's order
//   scale_bias(tile)           unless the format keeps those in other arrays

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

BRAZEN_INLINE Pair<U32> nibbles_of(U32 bytes) {
  return {move_bits(bytes, 0, 4), move_bits(bytes, 4, 4)};
}

/// By default, the first half of a step's codes meets the first half of its activations.
template <class Of, class T = void>
struct Loader {
  using Decoder = Of;
  using Scale = T;
  static constexpr int kBytes = kLanes * 32 / Of::kLength * Of::kBytes, kOverreach = 0;

  BRAZEN_INLINE static Pair<U32> activations(U32 lower, U32 upper) { return {lower, upper}; }
};

/// A segment is one step, with neighbouring values in a byte.
template <class T>
struct Affine4Loader : Loader<Stream<4, 32>, T> {
  BRAZEN_INLINE static Pair<U32> codes(const std::byte* tile, int64_t part) {
    return nibbles_of(load<U32>(tile + part * sizeof(U32)));
  }
  BRAZEN_INLINE static Pair<U32> activations(U32 lower, U32 upper) {
    return alternate_words(lower, upper);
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

template <class T>
struct Affine8Loader : Loader<Stream<8, 32>, T> {
  BRAZEN_INLINE static Pair<U32> codes(const std::byte* tile, int64_t part) {
    tile += part * 2 * sizeof(U32);
    return deinterleave<4>(load<U32>(tile), load<U32>(tile + sizeof(U32)));
  }
};

/// Blocks of one step, with one float16 scale.
template <class Block>
struct SmallBlockLoader : Loader<Gguf<Block>> {
  static constexpr int kOverreach = -kLanes * sizeof(Block) % sizeof(U32);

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

 protected:
  /// The segment that is `offset` bytes into the codes of each of a part's blocks.
  BRAZEN_INLINE static U32 segments(const std::byte* tile, int64_t part, int offset) {
    return load_segments(tile + part * kPartSteps * sizeof(Block) + offsetof(Block, codes) + offset,
                         sizeof(Block));
  }
};

struct Q4Loader : SmallBlockLoader<quant::BlockQ4_0> {
  BRAZEN_INLINE static Pair<U32> codes(const std::byte* tile, int64_t part) {
    return nibbles_of(segments(tile, part, 0));
  }
};

struct Q8Loader : SmallBlockLoader<quant::BlockQ8_0> {
  BRAZEN_INLINE static Pair<U32> codes(const std::byte* tile, int64_t part) {
    return {segments(tile, part, 0) ^ in_every_byte(0x80),
            segments(tile, part, kSegment) ^ in_every_byte(0x80)};
  }
};

}  // namespace brazen::cpu::BRAZEN_ISA
