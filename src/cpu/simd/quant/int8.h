#pragma once

// Int8 activations as they are packed, and the float arithmetic that follows their integer sums.
// All the int8 kernels share both, so a token's result depends neither on the kernel nor on how
// many others come with it.

#include <span>

#include "cpu/simd/quant/kernel.h"

namespace brazen::cpu::BRAZEN_ISA {

/// The bounds within which a code plus an activation fits in a byte, as int8_gemm_winograd.cpp
/// needs.
inline constexpr int kLargestPairedCode = 15, kLargestPairedActivation = 120;

/// Whether activations keep to that bound. They then do whichever kernel runs, for the same result.
constexpr bool can_pair(const Coding& coding) {
  return kLanes == 16 && coding.step == 32 && coding.largest <= kLargestPairedCode &&
         coding.codes == Codes::integers;
}

/// One step of one token.
///
/// Floats within 2^22 of kRounder32 are one apart. So an integer sum that starts from its bits is
/// already the float kRounder32 + sum. A step's sum is at most 32 * 255 * 127 < 2^20.
template <int kStep>
struct Int8Step {
  int8_t codes[kStep];  ///< In the decoder's order.
  uint32_t start;       ///< kRounder32's bits, less what the zero or the kernel adds to the sum.
  float scale;
  float sum;  ///< Of the codes, for the weights' bias.
};

/// Packed activations are Int8Steps: a chunk of each token in turn, then the next chunk of each.
constexpr int64_t chunk_bytes(int step) {
  return kChunk / step * (step + int64_t{sizeof(Int8Step<16>)} - 16);
}

/// What a step adds to a product, short of the activations' scale. `sums` are its integer sums,
/// which began at Int8Step::start, and `x_sums` is Int8Step::sum.
///
/// kRounder32 has two significant bits, so its product with a scale of at most 22 is exact, and one
/// fused operation both takes it away and scales. Only float32 scales need shortening.
template <bool kBiased>
BRAZEN_INLINE F32 step_term(U32 sums, const ScaleBias& w, F32 x_sums) {
  const F32 scaled = kPortable ? (as<F32>(sums) - kRounder32) * w.scale
                               : fma(as<F32>(sums), w.scale, w.scale * -kRounder32);
  return kBiased ? fma(w.bias, x_sums, scaled) : scaled;
}

template <bool kBiased, int kStep>
BRAZEN_INLINE F32 add_step(F32 total, U32 sums, const ScaleBias& w, const Int8Step<kStep>& x) {
  return fma(step_term<kBiased>(sums, w, splat(x.sum)), splat(x.scale), total);
}

/// One of the few activations that are far larger than the rest of their token. Rounded with their
/// step, they would leave its other values only a few levels. So they count as zero there, and meet
/// their columns of weights in float32, as in LLM.int8(). Every kernel sums those terms in the
/// order of the columns, and adds the sum last.
struct Outlier {
  uint32_t code;  ///< Its column, in the decoder's order.
  float value;
};

/// In packed activations, a list for each token follows the steps of all the tokens. It is a
/// count, and room for `capacity` outliers.
class OutlierLists {
 public:
  explicit OutlierLists(const MatmulJob& job)
      : first_(job.packed + job.x.count * steps_bytes(*job.w)), bytes_(list_bytes(*job.w)) {}

  /// One column in 64. Beyond that, the exact terms would cost about as much as the product.
  static int64_t capacity(const PackedMatrix& w) { return w.columns / 64 + 4; }
  static int64_t token_bytes(const PackedMatrix& w) { return steps_bytes(w) + list_bytes(w); }

  std::span<Outlier> operator[](int64_t token) const {
    std::byte* list = first_ + token * bytes_;
    return {reinterpret_cast<Outlier*>(list + sizeof(uint32_t)), load<uint32_t>(list)};
  }

  void set_count(int64_t token, uint32_t count) const { store(first_ + token * bytes_, count); }

 private:
  static int64_t steps_bytes(const PackedMatrix& w) {
    return (w.columns + kChunk - 1) / kChunk * chunk_bytes(unpacker_for(*w.format).coding.step);
  }
  static int64_t list_bytes(const PackedMatrix& w) {
    return capacity(w) * int64_t{sizeof(Outlier)} + int64_t{sizeof(uint32_t)};
  }

  std::byte* first_;
  int64_t bytes_;
};

/// Adds an outlier's term for each row of `w`, which was unpacked from column `first` on.
BRAZEN_INLINE F32 add_outlier(F32 sum, const Unpacked& w, const Coding& coding, int64_t first,
                              const Outlier& x) {
  const uint32_t at = x.code - first;
  const auto [scale, bias] = coding.with_zero_in_bias(w.steps[at >> __builtin_ctz(coding.step)]);
  const F32 code = to_float(w.quads[at / 4] >> (at % 4 * 8) & 0xffU);
  return fma(fma(code, scale, bias), splat(x.value), sum);
}

/// What a kernel will add to the sums of each of kLanes steps, whose codes these are.
using Excess = U32 (*)(const int8_t* codes);

/// Packs tokens for a kernel that takes `centre` from the weights' codes. `excess` may be null.
void pack_int8(const MatmulJob& job, int64_t first, int64_t last, int centre, Excess excess);

}  // namespace brazen::cpu::BRAZEN_ISA
