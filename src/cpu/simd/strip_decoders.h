#pragma once

// Decoders that go along one row, for int8_strips.cpp. A strip is kLanes steps of 32 values. Its
// codes are multiplied as they lie, in four parts that have a step in each piece, and its sums and
// factors come out with a lane for each step. A decoder has:
//
//   kBytes, kBiased            the bytes of a strip's codes, and whether it has biases
//   kOverreach                 how many bytes after those may be read
//   kLargest                   no code exceeds this
//   Scale                      the type in the arrays of scales and biases, or void
//   codes(strip, part)         the codes of one part, a byte each
//   activations(lower, upper)  what they meet, from the halves of those steps in Int8Step's order
//   factors(strip)             the scales and biases, unless the format keeps them in other arrays

#include "cpu/simd/decoders.h"
#include "cpu/simd/row_lanes.h"

namespace brazen::cpu::BRAZEN_ISA {

inline constexpr int kStripParts = 4, kPartSteps = kLanes / kStripParts;

/// The step that each lane has. Part `i` ends up in word `i` of every piece.
constexpr int step_of_lane(int lane) { return lane % 4 * kPartSteps + lane / 4; }
BRAZEN_INLINE U32 strip_steps() {
  return []<int... kLane>(std::integer_sequence<int, kLane...>) {
    return U32{step_of_lane(kLane)...};
  }(std::make_integer_sequence<int, kLanes>());
}
constexpr int lane_of_step(int step) { return step % kPartSteps * 4 + step / kPartSteps; }

struct Halves {
  U32 first, second;
};

/// In each piece, the even words of `a` and then of `b`; and likewise the odd ones.
BRAZEN_INLINE Halves alternate_words(U32 a, U32 b) {
  constexpr auto kEven = [](int i) { return i % 4 / 2 * kLanes + i / 4 * 4 + i % 2 * 2; };
  return {select(a, b, kEven), select(a, b, [](int i) { return decltype(kEven){}(i) + 1; })};
}

BRAZEN_INLINE Halves nibbles_of(U32 bytes) {
  return {move_bits(bytes, 0, 4), move_bits(bytes, 4, 4)};
}

/// A piece is one step, with neighbouring values in a byte.
template <class T>
struct Affine4Strip {
  using Scale = T;
  static constexpr int kBytes = kLanes * 16, kOverreach = 0, kLargest = 15;
  static constexpr bool kBiased = true;

  BRAZEN_INLINE static Halves codes(const std::byte* strip, int64_t part) {
    return nibbles_of(load<U32>(strip + part * (kBytes / kStripParts)));
  }
  BRAZEN_INLINE static Halves activations(U32 lower, U32 upper) {
    return alternate_words(lower, upper);
  }
};

/// Two pieces hold one step in their low nibbles, and the next in their high ones.
struct Q4KStrip {
  using Scale = void;
  using Block = quant::BlockQ4K;
  static constexpr int kBytes = kLanes / 8 * sizeof(Block), kOverreach = 0, kLargest = 15;
  static constexpr bool kBiased = true;

  BRAZEN_INLINE static Halves codes(const std::byte* strip, int64_t part) {
    const int64_t step = part * kPartSteps;
    strip += step / 8 * sizeof(Block) + offsetof(Block, codes) + step % 8 * kPiece;
    // With two pieces in a vector, loads can do the shuffling.
    const U32 first = kLanes == 8 ? broadcast_piece(strip) : load<U32>(strip);
    const U32 second = kLanes == 8 ? broadcast_piece(strip + kPiece)
                                   : select(first, first, [](int i) { return i ^ 4; });
    const U32 shifts = as<U32>(lane_numbers()) & 4U;
    return {first >> shifts & in_every_byte(15), second >> shifts & in_every_byte(15)};
  }
  BRAZEN_INLINE static Halves activations(U32 lower, U32 upper) {
    if (kLanes == 8) return {lower, upper};
    constexpr auto kInTurn = [](int i) { return i / 4 % 2 * kLanes + i; };
    return {select(lower, upper, kInTurn), select(upper, lower, kInTurn)};
  }
  BRAZEN_INLINE static Factors factors(const std::byte* strip) {
    using Header = quant::PartsHeader;
    const U32 step = strip_steps();
    // The bytes of each lane's header that `indices` name.
    const auto pick = [&](U32 indices) __attribute__((always_inline)) {
      const U32 first = shuffle_bytes(broadcast_piece(strip), indices);
      if (kLanes == 8) return first;
      return step < 8U ? first : shuffle_bytes(broadcast_piece(strip + sizeof(Block)), indices);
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
    const F32 halves = widen_headers(strip);
    return {select(halves, halves, [](int i) { return step_of_lane(i) / 8 * 2; }) *
                to_float(scales | (rest & 15U)),
            -select(halves, halves, [](int i) { return step_of_lane(i) / 8 * 2 + 1; }) *
                to_float(minimums | rest >> 20)};
  }

 private:
  /// Each block's scale and minimum, in the first lanes.
  BRAZEN_INLINE static F32 widen_headers(const std::byte* strip) {
    Vec<uint32_t, kLanes / 2> halves{load<uint32_t>(strip)};
    if (kLanes == 16) halves[1] = load<uint32_t>(strip + sizeof(Block));
    return widen(reinterpret_cast<const float16_t*>(&halves));
  }
};

/// For codes whose first half meets the first half of a step.
struct InPlainOrder {
  BRAZEN_INLINE static Halves activations(U32 lower, U32 upper) { return {lower, upper}; }
};

template <class T>
struct Affine8Strip : InPlainOrder {
  using Scale = T;
  static constexpr int kBytes = kLanes * 32, kOverreach = 0, kLargest = 255;
  static constexpr bool kBiased = true;

  BRAZEN_INLINE static Halves codes(const std::byte* strip, int64_t part) {
    strip += part * (kBytes / kStripParts);
    const auto a = load<U32>(strip), b = load<U32>(strip + sizeof(U32));
    return {select(a, b, [](int i) { return i / 4 * 4 + i; }),
            select(a, b, [](int i) { return i / 4 * 4 + i + 4; })};
  }
};

/// Blocks of one step, with one float16 scale.
template <class Block>
struct SmallBlockStrip : InPlainOrder {
  using Scale = void;
  static constexpr int kBytes = kLanes * sizeof(Block), kOverreach = -kBytes & (sizeof(U32) - 1);
  static constexpr bool kBiased = false;

  BRAZEN_INLINE static Factors factors(const std::byte* strip) {
    // A block is an odd number of halves, so no two scales are at the same place in their vectors.
    constexpr int kGap = sizeof(Block) / 2, kHalves = 2 * kLanes;
    static_assert(kGap % 2 == 1 && offsetof(Block, scale) == 0);
    Pairs owners = Pairs{} - 1, merged = load<Pairs>(strip);
    BRAZEN_UNROLL
    for (int at = 0; at < kLanes * kGap; at += kGap)
      owners[at % kHalves] = static_cast<int16_t>(at / kHalves);
    BRAZEN_UNROLL
    for (int i = 1; i <= (kLanes - 1) * kGap / kHalves; ++i)
      merged = owners == static_cast<int16_t>(i) ? load<Pairs>(strip + i * sizeof(Pairs)) : merged;
    const auto halves = [&]<int... kLane>(std::integer_sequence<int, kLane...>) {
      return __builtin_shufflevector(merged, merged, (step_of_lane(kLane) * kGap % kHalves)...);
    }(std::make_integer_sequence<int, kLanes>());
    return {widen(reinterpret_cast<const float16_t*>(&halves)), F32{}};
  }

 protected:
  /// The piece that is `offset` bytes into the codes of each of a part's blocks.
  BRAZEN_INLINE static U32 pieces(const std::byte* strip, int64_t part, int offset) {
    return join_pieces(strip + part * (kBytes / kStripParts) + offsetof(Block, codes) + offset,
                       sizeof(Block));
  }
};

struct Q4Strip : SmallBlockStrip<quant::BlockQ4_0> {
  static constexpr int kLargest = 15;

  BRAZEN_INLINE static Halves codes(const std::byte* strip, int64_t part) {
    return nibbles_of(pieces(strip, part, 0));
  }
};

struct Q8Strip : SmallBlockStrip<quant::BlockQ8_0> {
  static constexpr int kLargest = 255;

  BRAZEN_INLINE static Halves codes(const std::byte* strip, int64_t part) {
    return {pieces(strip, part, 0) ^ in_every_byte(0x80),
            pieces(strip, part, kPiece) ^ in_every_byte(0x80)};
  }
};

}  // namespace brazen::cpu::BRAZEN_ISA
