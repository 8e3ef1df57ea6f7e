#pragma once

// One step of a product with int8 activations, which the streaming and the tiled kernels share so
// that a token's result does not depend on how many others come with it.

#include "cpu/quant/quantized_kernels.h"
#include "cpu/simd/decoders.h"

namespace brazen::cpu::BRAZEN_ISA {

/// Floats within 2^22 of this are one apart. So an integer sum that starts from its bits is already
/// the float kOrigin + sum, and needs no conversion. A step's sum is at most 32 * 255 * 127 < 2^20.
inline constexpr float kOrigin = 0x1.8p23F;

/// The bounds within which a code plus an activation fits in a byte, as int8_paired_tiles.cpp
/// needs.
inline constexpr int kLargestPairedCode = 15, kLargestPairedActivation = 120;
/// With fewer tokens than this, pairing the weights costs more than it saves.
inline constexpr int kFewestPairedTokens = 32;

/// Whether activations keep to that bound. They then do whichever kernel runs, for the same result.
constexpr bool can_pair(const Coding& coding) {
  return kLanes == 16 && coding.step == 32 && coding.largest <= kLargestPairedCode;
}
inline bool pairs_quads(const Coding& coding, int64_t tokens) {
  return can_pair(coding) && tokens >= kFewestPairedTokens && has_spare_adders();
}

/// One step of one token.
template <int kStep>
struct Int8Step {
  int8_t codes[kStep];  ///< In the decoder's order.
  uint32_t start;       ///< kOrigin's bits, less what the weights' zero or pairing adds to the sum.
  float scale;
  float sum;  ///< Of the codes, for the weights' bias.
};

/// Arranged activations are Int8Steps: a span of each token in turn, then the next span of each.
constexpr int64_t span_bytes(int step) {
  return kSpan / step * (step + int64_t{sizeof(Int8Step<16>)} - 16);
}

/// What a step adds to a product, short of the activations' scale. `sums` are its integer sums,
/// which began at Int8Step::start, and `x_sums` is Int8Step::sum.
///
/// kOrigin has two significant bits, so its product with a scale of at most 22 is exact, and one
/// fused operation both takes the origin away and scales. Only float32 scales need shortening.
template <bool kBiased>
BRAZEN_INLINE F32 step_term(U32 sums, const Factors& w, F32 x_sums) {
  const F32 scaled = kPortable ? (as<F32>(sums) - kOrigin) * w.scale
                               : fma(as<F32>(sums), w.scale, w.scale * -kOrigin);
  return kBiased ? fma(w.bias, x_sums, scaled) : scaled;
}

template <bool kBiased, int kStep>
BRAZEN_INLINE F32 add_step(F32 total, U32 sums, const Factors& w, const Int8Step<kStep>& x) {
  return fma(step_term<kBiased>(sums, w, splat(x.sum)), splat(x.scale), total);
}

}  // namespace brazen::cpu::BRAZEN_ISA
