#pragma once

// All that happens to scores between their product and the softmax, in every kernel.

#include "cuda/kernels/attention/tile.cuh"

namespace brazen::cuda {

struct NoMask {};

/// Caps, scales, hides and masks the scores in a lane's two rows. T is the inputs' type.
template <class Mask, int kOptions = 0, class T = float>
struct ScoreMod {
  /// What scores have yet to be multiplied by afterwards. With no mask to add, and a positive
  /// scale, that can wait until the exponential.
  static float pending_scale(float scale) { return kIs<Mask, NoMask> ? scale : 1; }

  /// The scores' columns start at position `first`.
  template <int kCount>
  __forceinline__ void operator()(float (&scores)[kCount][4], int first) const {
    if constexpr ((kOptions & kCapped) != 0) {
      // The quick one errs by an eighth of what rounding its result to bfloat16 would.
      for_each_value(scores, [&](float& score, int, int) {
        score = kIs<T, BFloat> ? quick_tanh(score * first_scale) : tanhf(score * first_scale);
      });
    }
    if constexpr ((kOptions & kScaledFirst) != 0) scale_rows(scores, {first_scale, first_scale});
    if (first >= span.unmasked_begin && first + 8 * kCount <= span.unmasked_end) {
      if constexpr (!kIs<Mask, NoMask>) scale_rows(scores, {scale, scale});
      return;
    }
    const int own = first + lane_column();
    const int begins[] = {band.begin(positions[0]), band.begin(positions[1])};
    const int lengths[] = {max(0, band.end(positions[0]) - begins[0]),
                           max(0, band.end(positions[1]) - begins[1])};
    for_each_value(scores, [&](float& score, int r, int column) {
      const bool is_seen =
          static_cast<unsigned>(own - begins[r] + column) < static_cast<unsigned>(lengths[r]);
      if constexpr (kIs<Mask, NoMask>) {
        score = is_seen ? score : -kInfinity;
      } else {
        const auto value = widen(is_seen ? (rows[r] + own * stride)[column * stride] : Mask{});
        const float hidden = (kOptions & kFilled) != 0 && is_seen ? fill : -kInfinity;
        if constexpr (kIs<Mask, Bool>) score = value != 0 ? score * scale : hidden;
        if constexpr (!kIs<Mask, Bool>) score = is_seen ? fmaf(score, scale, value) : -kInfinity;
      }
    });
  }

  Band band;
  Span span;  ///< Of the block's rows.
  float scale;
  int positions[2];
  const Mask* rows[2];
  int64_t stride = 1;  ///< Between columns of the mask.
  float first_scale = 0, fill = 0;
};

}  // namespace brazen::cuda
