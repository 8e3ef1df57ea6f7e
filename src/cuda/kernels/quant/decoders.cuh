#pragma once

// Kernels that read packed weights are templates over a decoder, `D`, which has:
//
//   Raw, fetch(row, run)   The bytes behind values [32 * run, 32 * run + 32) of the first row of a
//                          Packed, in global or shared memory. `fetch` only loads.
//   codes(raw, word)       Four of the 32 codes, a byte each: slots 4 * word and up.
//   position(slot)         Where in the run a slot's value belongs. `slot(position)` is the
//   inverse. Levels                 What a code stands for (levels.cuh). kLines, line(raw, i)   1
//   or 2: the scale and bias of all slots, or of each 16. With two lines,
//                          a slot is in the same half of the run as its position.
//   kHasBias               If not, a line's bias means nothing.
//   kGroup, kGroupBytes    The format's group size and block bytes.
//   kScaleBytes            Of a group's scale if scales lie apart, and otherwise 0.
//   kAlignment             What a row of codes must start on.
//   kPartner               1 or 2: runs r and r ^ kPartner share the most bytes.
//
// Words, slots and lines must be constants once loops are unrolled.

#include "cuda/kernels/quant/blocks.cuh"
#include "cuda/kernels/quant/streams.cuh"

namespace brazen::cuda {

/// Decoders by the name of their mode. `decoder_for` gives `affine` its arguments.
namespace mode {
template <int kBits, int kGroup, class Scale>
using affine = Affine<kBits, kGroup, Scale>;
using mxfp4 = Microscaled<2, 1>;
using mxfp8 = Microscaled<4, 3>;
using nvfp4 = Nvfp4;
using q4_0 = Nibbles<quant::BlockQ4_0, 4, false>;
using q4_1 = Nibbles<quant::BlockQ4_1, 4, true>;
using q5_0 = Nibbles<quant::BlockQ5_0, 5, false>;
using q5_1 = Nibbles<quant::BlockQ5_1, 5, true>;
using q8_0 = Q8_0;
using q2_k = Q2K;
using q3_k = Q3K;
using q4_k = Q4K;
using q5_k = Q5K;
using q6_k = Q6K;
using iq4_nl = Iq4Nl;
using iq4_xs = Iq4Xs;
}  // namespace mode

template <class D>
__forceinline__ Line line_of_slot(const typename D::Raw& raw, int slot) {
  return D::line(raw, slot * D::kLines / kRun);
}

template <class D>
__forceinline__ float level_of_slot(const typename D::Raw& raw, int slot) {
  return D::Levels::one(D::codes(raw, slot / 4), slot % 4);
}

/// The value at `D::position(slot)`.
template <class D>
__forceinline__ float value_of_slot(const typename D::Raw& raw, int slot) {
  const Line line = line_of_slot<D>(raw, slot);
  const float level = level_of_slot<D>(raw, slot);
  return D::kHasBias ? fmaf(line.scale, level, line.bias) : line.scale * level;
}

/// The levels of slots `2 * pair` and the next, exactly, over `kPairUnit<D, T>`.
template <class D, class T>
__forceinline__ uint32_t levels_of_pair(const typename D::Raw& raw, int pair) {
  return D::Levels::template pair<T>(D::codes(raw, pair / 2), pair % 2);
}

template <class D, class T>
inline constexpr float kPairUnit = D::Levels::template kPairUnit<T>;

/// The levels at positions `2 * pair` and the next, exactly, over `kOrderedUnit<D, T>`. They cost
/// no more than those of two slots.
template <class D, class T>
__forceinline__ uint32_t levels_in_order(const typename D::Raw& raw, int pair) {
  if constexpr (kIs<typename D::Levels, FloatLevels<4, 3>>) return levels_of_pair<D, T>(raw, pair);
  const int low = D::slot(2 * pair), high = D::slot(2 * pair + 1);
  const uint32_t codes = D::codes(raw, low / 4);
  // Codes in different words are under 128, so copies of a top bit make the zeros between them.
  const uint32_t both =
      D::Levels::kCodeBits == 8
          ? prmt(codes, 0, 0x4040 + low % 4 + (high % 4 << 8))
          : prmt(codes, D::codes(raw, high / 4), 0x8480 + low % 4 + (high % 4 << 8));
  return D::Levels::template from_halves<T>(both);
}

template <class D, class T>
inline constexpr float kOrderedUnit = D::Levels::template kHalvesUnit<T>;

}  // namespace brazen::cuda
