#pragma once

// A format is one decoder, `mode::` and its mode's name, and every kernel that reads packed weights
// is a template over it. An object of a decoder `D` holds the bytes of one chunk of 32 weights.
//
//   D::fetch(row, chunk)   Loads a chunk of a Packed's first row, in global or shared memory.
//   codes(word)            Four of the 32 codes, a byte each: those in slots 4 * word and up.
//   halves(number)         Or else, for a block of 256 in plain order: codes 2 * number and the
//                          next in the halves of a word, whose top bits may negate them.
//   weight(slot)           Or else, where no half type holds the levels: a whole weight. Its scale
//                          is then 1, so that the tensor cores get it rounded once.
//   position, slot         Where in the chunk a slot's weight belongs, and the inverse.
//   Levels                 The number that a code stands for (levels.cuh).
//   kScales, scale_bias(i) 1 or 2: the scale and bias of all slots, or of each 16. With two, a
//                          slot is in the same half of the chunk as its position.
//   kHasBias               If not, the bias means nothing.
//   kScalesFit<T>          Whether the half type T holds every scale and bias exactly.
//   kGroup, kGroupBytes    The format's group size and block bytes.
//   kScaleBytes            Of a group's scale if scales lie apart, and otherwise 0.
//   kAlignment             What a row of codes must start on.
//   kPartner               1, 2 or 4: a lane takes chunks c and c ^ kPartner. They share the most
//                          bytes, or else leave neighbouring lanes with neighbouring words.
//   kSpan                  Only for evenly spaced levels of 4 bits (fragment_loader.cuh): each so
//                          many bytes hold weights in their low nibbles, then in their high ones.
//
// Words, slots and `i` must be constants once loops are unrolled.

#include "cuda/kernels/quant/formats/gguf.cuh"
#include "cuda/kernels/quant/formats/grid.cuh"
#include "cuda/kernels/quant/formats/mlx.cuh"
#include "cuda/kernels/quant/formats/nf4.cuh"

namespace brazen::cuda {

/// A chunk's weights, in each form that kernels want. Its scales are worked out once, which the
/// compiler does not always see for itself.
template <class D>
class DecodedChunk {
  using Levels = typename D::Levels;
  static constexpr bool kHasHalves = requires(D chunk) { chunk.halves(0); };
  static constexpr bool kHasWeights = requires(D chunk) { chunk.weight(0); };

 public:
  DecodedChunk() = default;
  DecodedChunk(const D& chunk) : chunk_(chunk) {
#pragma unroll
    for (int i = 0; i < D::kScales; ++i) scales_[i] = chunk.scale_bias(i);
  }

  ScaleBias scale_bias(int slot) const { return scales_[slot * D::kScales / kChunk]; }
  float level(int slot) const {
    if constexpr (kHasWeights) {
      return chunk_.weight(slot);
    } else if constexpr (kHasHalves) {
      return fmaf(half_at(halves(slot / 2), slot % 2), 0x1p24F, -Levels::kZeroCode);
    } else {
      return Levels::one(chunk_.codes(slot / 4), slot % 4);
    }
  }
  float value(int slot) const {
    const auto [scale, bias] = scale_bias(slot);
    return D::kHasBias ? fmaf(scale, level(slot), bias) : scale * level(slot);
  }

  /// The weights in slots `2 * number` and the next, each rounded once to the half type T.
  template <class T>
  uint32_t pair(int number) const {
    const auto [scale, bias] = scale_bias(2 * number);
    if constexpr (D::template kScalesFit<T>) {
      // This way needs no constant in a register, but Half has no room for its unit.
      constexpr bool kIsSubnormal = kIs<T, BFloat> && D::kHasBias;
      const float step =
          scale * (kIsSubnormal ? Levels::template kHalvesUnit<T> : Levels::template kPairUnit<T>);
      const uint32_t levels = kIsSubnormal
                                  ? Levels::template from_halves<T>(halves(number))
                                  : Levels::template pair<T>(chunk_.codes(number / 2), number % 2);
      return fma_pair<T>(levels, narrow_pair<T>(step, step),
                         D::kHasBias ? narrow_pair<T>(bias, bias) : kSigns);
    } else if constexpr (D::kScaleBytes == 0 && !kHasWeights) {
      // Read as a Half, a code counts subnormals, and widening it leaves the integer unit free. The
      // scale of a block is small enough to make up for that, and the zero is a power of two.
      const float2 wide = widen_pair<Half>(halves(number));
      const float step = scale * 0x1p24F, start = D::kHasBias ? bias : scale * -Levels::kZeroCode;
      return narrow_pair<T>(fmaf(step, wide.x, start), fmaf(step, wide.y, start));
    } else {
      return narrow_pair<T>(value(2 * number), value(2 * number + 1));
    }
  }

  /// The levels at positions `2 * number` and the next, over `Levels::kHalvesUnit<T>`. They are
  /// exact, unless they are whole weights.
  template <class T>
  uint32_t level_pair(int number) const {
    if constexpr (kHasWeights) {
      return narrow_pair<T>(level(D::slot(2 * number)), level(D::slot(2 * number + 1)));
    } else if constexpr (kHasHalves) {
      return Levels::template from_halves<T>(halves(number));
    } else {
      const int low = D::slot(2 * number), high = D::slot(2 * number + 1);
      const uint32_t codes = chunk_.codes(low / 4), bytes = low % 4 + (high % 4 << 8);
      if constexpr (Levels::kHasNan) return Levels::template pair<T>(codes, number % 2);
      // Codes in different words are under 128, so copies of a top bit make the zeros between them.
      return Levels::template from_halves<T>(
          Levels::kCodeBits == 8 ? prmt(codes, 0, 0x4040 + bytes)
                                 : prmt(codes, chunk_.codes(high / 4), 0x8480 + bytes));
    }
  }

 private:
  /// The codes in slots `2 * number` and the next.
  uint32_t halves(int number) const {
    if constexpr (kHasHalves) {
      return chunk_.halves(number);
    } else {
      return spread_pair(chunk_.codes(number / 2), number % 2);
    }
  }

  D chunk_;
  ScaleBias scales_[D::kScales];
};

}  // namespace brazen::cuda
