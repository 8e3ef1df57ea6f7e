#pragma once

// The recurrent layers of language models. Each function gives its outputs, and the state from
// which a later call goes on. A state that is not given starts as zeros. Half types are computed
// in float32.

#include <limits>
#include <string_view>
#include <utility>

#include "brazen/array.h"

namespace brazen::fast {

struct RecurrenceOptions {
  /// "linear", "delta" or "low_rank".
  std::string_view rule = "linear";
  /// For "low_rank", shaped like k.
  OptionalArray a = std::nullopt, b = std::nullopt;
  /// With `log_rate`, one for each head, the gate stands for a step size, which is
  /// `softplus(gate + step_bias)` within `step_limits`. The decay is `exp(-exp(log_rate) * step)`,
  /// and a beta that is not given is the step size.
  OptionalArray log_rate = std::nullopt, step_bias = std::nullopt;
  std::pair<double, double> step_limits = {0, std::numeric_limits<double>::infinity()};
  /// Takes the sigmoid of beta.
  bool beta_is_logit = false;
  /// One for each head.
  OptionalArray skip = std::nullopt;
  /// Divides each q and k by `sqrt(sum(x^2) + norm_eps)` first.
  std::optional<double> norm_eps = std::nullopt;
  double scale = 1;
};

/// Runs a matrix S for each head through time. With g the decay, which scales S's columns:
///
///   linear    S = S g + beta v k^T
///   delta     S = S g + beta (v - (S g) k) k^T
///   low_rank  S = S g + beta v k^T + (S a) b^T
///
/// Each step outputs `scale * S q + skip * v`. `q` and `k` are (batch, time, key heads, key width),
/// `v` is (batch, time, heads, width), and the float32 state is (batch, heads, width, key width).
/// `gate`, which is the decay, and `beta` are (batch, time, heads); the gate may have a last axis
/// of the key width. Where `mask`, shaped (batch, time), is false, the step is left out and gives
/// 0.
Arrays linear_recurrence(const array& q, const array& k, const array& v, const array& gate,
                         const OptionalArray& beta = std::nullopt,
                         const OptionalArray& state = std::nullopt,
                         const OptionalArray& mask = std::nullopt,
                         const RecurrenceOptions& options = {});

/// Mamba's scan: `S = S * exp(step * rate) + (step * x) b^T`, with the output `S c + skip * x`.
///
/// `x` and `step` are (batch, time, channels), `b` and `c` (batch, time, size), `rate` is
/// (channels, size), `skip` (channels), and the float32 state (batch, channels, size).
Arrays selective_scan(const array& x, const array& step, const array& b, const array& c,
                      const array& rate, const array& skip,
                      const OptionalArray& state = std::nullopt);

/// Convolves each channel of `x`, shaped (batch, time, channels), with its own taps, over the
/// present input and the earlier ones. `weight` is (channels, taps, 1), as for `conv1d`, and the
/// state is the last `taps - 1` inputs. Inputs count as 0 where `mask`, shaped (batch, time), is
/// false. With `lengths`, each sequence's new state is that after so many steps.
Arrays causal_conv1d(const array& x, const array& weight, const OptionalArray& bias = std::nullopt,
                     const OptionalArray& state = std::nullopt,
                     const OptionalArray& mask = std::nullopt,
                     const OptionalArray& lengths = std::nullopt, bool silu = false);

}  // namespace brazen::fast
