#pragma once

// The fused ops of models. Their data is float32, float16 or bfloat16, all of one dtype unless
// stated, and is computed in float32 and rounded once. Builders send float64 to the composites.

#include "core/graph/op.h"

namespace brazen::op {

/// Inputs: x, then the weight and the bias if it has them, each as long as a row of x. Gives
/// d / sqrt(mean(d^2) + eps) * weight + bias, where d is the row, less its mean if `centered`.
inline constinit Op kNorm{"Norm"};
struct NormParams {
  double eps;
  int64_t centered, has_weight, has_bias;
};

/// Inputs: x, the weight if it has one, and the cotangent of kNorm's output. Gives that of x.
inline constinit Op kNormBackward{"NormBackward"};

/// Inputs: x (B, ..., L, D), 1 or B integer offsets, and perhaps dims / 2 float32 periods, which
/// are otherwise base^(2i / dims). Turns pair i at position l by (offset + l) * scale / period[i],
/// an angle that is exact to float32 at any position. Features past `dims` are copied.
inline constinit Op kRope{"Rope"};
struct RopeParams {
  int64_t dims;
  int64_t traditional;  ///< A pair is features (2i, 2i + 1) rather than (i, i + dims / 2).
  double base, scale;
};

/// Inputs: q (B, H, L, D), k (B, Hkv, S, D), v (B, Hkv, S, Dv), then the mask and the sinks (H) if
/// it has them. Gives (B, H, L, Dv), in any layout. Query head h uses key head h / (H / Hkv).
///
/// The mask broadcasts to (B, H, L, S); a boolean one hides keys, and any other is added to the
/// scaled scores. A sink is one more score, whose value is zero. Query l's own key is l + S - L:
/// `causal` hides later keys, and a positive `window` those at least that far from it. A query that
/// sees no key gives zeros.
inline constinit Op kAttention{"Attention"};
struct AttentionParams {
  double scale;
  int64_t causal, window, has_mask, has_sinks;
};

/// Inputs: kAttention's, perhaps its output, and then the output's cotangent. Gives those of q, k
/// and v, and each query's float32 share (B, H, L) of its sink's.
inline constinit Op kAttentionBackward{"AttentionBackward"};

/// Inputs: logits (..., V) and integer targets (...). Gives float32 logsumexp(row) - row[target]. A
/// row whose target is kIgnoredTarget gives zero, any other negative target counts from the end,
/// and one that is out of range throws std::out_of_range.
inline constinit Op kCrossEntropy{"CrossEntropy"};
inline constexpr int64_t kIgnoredTarget = -100;

/// Inputs: kCrossEntropy's, then the float32 cotangent of its output. Gives that of the logits,
/// which is zero for a row that is ignored or has a zero cotangent, whatever the row holds.
inline constinit Op kCrossEntropyBackward{"CrossEntropyBackward"};

}  // namespace brazen::op
