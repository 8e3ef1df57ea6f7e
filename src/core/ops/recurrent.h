#pragma once

// Recurrent layers. "Float" here is float32, float16 or bfloat16. Results are computed in float32
// and rounded once, although a GPU may round the operands of matrix products to the data's dtype.
// Builders send float64 to the composites.

#include "core/graph/op.h"

namespace brazen::op {

/// Runs a state S (Dv, Dk) for each head through time. With g the step's decay, on S's columns:
///
///   linear    S = S g + beta v k^T                      Mamba-2, gated linear attention
///   delta     S = S g + beta (v - (S g) k) k^T          Gated DeltaNet, Kimi's delta attention
///   low_rank  S = S g + beta v k^T + (S a) b^T          RWKV-7
///
/// and the step's output is scale * S q + skip * v, with the new S. Head h uses key head
/// h / (H / Hk). A step whose mask is false leaves S alone and gives zeros, whatever its inputs
/// hold. A decay may be any number, zero included, so no kernel divides by one.
///
/// Inputs, of which RecurrenceInputs has the positions:
///
///   q, k      (B, T, Hk, Dk)   of one float dtype, which is the data's
///   v         (B, T, H, Dv)    the data's dtype
///   gate      (B, T, H, G)     any float. G is 1 or Dk
///   beta      (B, T, H)        any float, if the form is `given` or `logit`
///   state     (B, H, Dv, Dk)   float32
///   mask      (B, T)           boolean, if `has_mask`
///   a, b      (B, T, Hk, Dk)   the data's dtype, if the rule is `low_rank`
///   log_rate  (H)              any float, if `has_rates`
///   step_bias (H * G)          any float, if `has_rates`
///   skip      (H)              any float, if `has_skip`
///
/// Gives the outputs, with v's shape and dtype, and the last state, which may take the first's
/// place.
inline constinit Op kRecurrence{"Recurrence"};

enum class RecurrenceRule : int64_t { linear, delta, low_rank };

/// beta is 1, the input, the input's sigmoid, or the step size (with `has_rates`, and G = 1).
enum class BetaForm : int64_t { one, given, logit, step };

struct RecurrenceParams {
  RecurrenceRule rule;
  BetaForm beta;
  int64_t has_mask = 0, has_skip = 0;
  /// Without this, g is the gate. With it, g = exp(-exp(log_rate) * step), where the step size is
  /// min(max(softplus(gate + step_bias), min_step), max_step).
  int64_t has_rates = 0;
  double min_step = 0, max_step = 0;
  /// Each q and k is first divided by sqrt(sum of its squares + eps).
  int64_t normalizes = 0;
  double eps = 0;
  double scale = 1;
};

/// The position of each input of kRecurrence, or -1 if it is absent.
struct RecurrenceInputs {
  explicit RecurrenceInputs(const RecurrenceParams& params) {
    const auto next_if = [&](bool present) { return present ? count++ : -1; };
    beta = next_if(params.beta == BetaForm::given || params.beta == BetaForm::logit);
    state = next_if(true);
    mask = next_if(params.has_mask != 0);
    a = next_if(params.rule == RecurrenceRule::low_rank);
    b = next_if(params.rule == RecurrenceRule::low_rank);
    log_rate = next_if(params.has_rates != 0);
    step_bias = next_if(params.has_rates != 0);
    skip = next_if(params.has_skip != 0);
  }

  static constexpr int q = 0, k = 1, v = 2, gate = 3;
  int count = 4, beta, state, mask, a, b, log_rate, step_bias, skip;
};

/// The vjp of a *plain* kRecurrence, whose parameters it has: beta is `given`, the gate and beta
/// are float32, the scale is 1, and there are no rates, skip or normalization. Ordinary ops
/// differentiate those.
///
/// Inputs: that op's, then the cotangents of its two results, in their dtypes. Gives those of q and
/// k (B, T, H, Dk), v, the gate, beta, the state and, for `low_rank`, a and b (B, T, H, Dk). v's
/// has its dtype, and the rest are float32. Heads that share a key head each give their own part.
/// All are zero at a masked step. A kernel holds a state for each chunk of steps, not for each
/// step.
inline constinit Op kRecurrenceBackward{"RecurrenceBackward"};

/// Mamba's scan, in which each element of the state has its own decay:
///
///   S[c, n] = S[c, n] * exp(step[c] * rate[c, n]) + step[c] * x[c] * b[n]
///   y[c] = sum over n of S[c, n] * c[n], plus skip[c] * x[c]
///
/// Inputs: x and step (B, T, C), then b and c (B, T, N), all of one float dtype; then rate (C, N),
/// skip (C) and the state (B, C, N), all float32. Gives y, like x, and the last state.
inline constinit Op kSelectiveScan{"SelectiveScan"};

/// Inputs: kSelectiveScan's, then the cotangents of its two results, in their dtypes. Gives those
/// of x and step, in their dtype; and in float32 those of b and c, each sequence's part of rate's
/// (B, C, N), and the state's. x's includes the skip's term.
inline constinit Op kSelectiveScanBackward{"SelectiveScanBackward"};

/// A depthwise convolution over time that carries its last inputs from call to call.
///
/// Inputs, of one float dtype: x (B, T, C), the weight (C, K, 1), the state (B, K - 1, C) and, if
/// it has one, the bias (C). Then, if it has them, a boolean mask (B, T) and int32 lengths (B).
///
/// Let p be the state followed in time by x, with zeros where the mask is false. Gives
/// y[t] = bias + sum over j of weight[j] * p[t + j], through SiLU if `silu`, and the new state
/// p[e], ..., p[e + K - 2], which may take the old one's place. e is the length, clamped to [0, T],
/// or else T.
inline constinit Op kCausalConv{"CausalConv"};
struct CausalConvParams {
  int64_t has_bias, has_mask, has_lengths, silu;
};

}  // namespace brazen::op
