#pragma once

// The building blocks of models, each as one kernel. Half types are computed in float32.

#include <variant>

#include "brazen/array.h"

namespace brazen::fast {

/// x / sqrt(mean(x^2) + eps) * weight, over the last axis.
array rms_norm(const array& x, const OptionalArray& weight, float eps);

/// (x - mean(x)) / sqrt(var(x) + eps) * weight + bias, over the last axis.
array layer_norm(const array& x, const OptionalArray& weight, const OptionalArray& bias, float eps);

/// Rotary position encoding of `a`, shaped (batch, ..., positions, features).
///
/// Pair i of the first `dims` features turns by `(offset + position) * scale / period[i]`, where
/// the periods are `freqs`, or else `base^(2i / dims)`; give exactly one of the two. A pair is
/// features 2i and 2i + 1 if `traditional`, and otherwise i and i + dims / 2.
array rope(const array& a, int dims, bool traditional, std::optional<float> base, float scale,
           int offset, const OptionalArray& freqs = std::nullopt);
/// The same, with an integer array that holds one offset, or one for each entry of the batch.
array rope(const array& a, int dims, bool traditional, std::optional<float> base, float scale,
           const array& offset, const OptionalArray& freqs = std::nullopt);

/// Lets each query see the keys up to its own, where the last query belongs to the last key.
struct Causal {};
/// Nothing, `Causal{}`, or an array that broadcasts to the scores: a boolean one says which keys
/// are seen, and any other is added.
using AttentionMask = std::variant<std::monostate, Causal, array>;

/// softmax(scale * q k^T + mask) v, without storing the scores.
///
/// The inputs are shaped (batch, heads, positions, features), and the heads of `k` and `v` must
/// divide those of `q`. `sinks` gives each query head one more score, whose value is zero. A
/// positive `window_size` hides the keys that are that far or farther from the query's own. A query
/// that sees no key gives zeros. Every call is fused, whatever `force_fused` says.
array scaled_dot_product_attention(const array& q, const array& k, const array& v, float scale,
                                   int window_size = -1, const AttentionMask& mask = {},
                                   const OptionalArray& sinks = std::nullopt,
                                   bool force_fused = false);

/// logsumexp(logits) - logits[targets], over the last axis, as float32. A target of -100 gives
/// zero, and one that is out of range throws std::out_of_range when the result is evaluated.
array cross_entropy(const array& logits, const array& targets);

/// Sets to -inf the logits that top-k, top-p or min-p sampling rules out, over the last axis. Each
/// setting is one number, or an array with one for each row, and is judged on the given logits.
///
/// - `top_k` keeps that many of the largest, and of equals the first. Under 1, it keeps all.
/// - `top_p` keeps a logit if the larger ones have less than that probability. From 1, it keeps
/// all.
/// - `min_p` keeps those with at least that share of the highest probability, or else the
///   `min_keep` largest.
///
/// A NaN counts as -inf, and becomes that. Logits of +inf share all the probability.
array filter_logits(const array& logits, const OptionalArray& top_k = std::nullopt,
                    const OptionalArray& top_p = std::nullopt,
                    const OptionalArray& min_p = std::nullopt,
                    const OptionalArray& min_keep = std::nullopt);

/// Runs the gated delta rule over time, and gives the outputs and the last state.
///
/// `q` and `k` are (batch, time, key heads, key width), `v` is (batch, time, heads, width), `gamma`
/// and `beta` are (batch, time, heads), and the state is (batch, heads, width, key width). Each
/// step does `S *= gamma; S += beta * (v - S k) k^T` and outputs `S q`; `gamma` may have a last
/// axis of the key width. Where `mask`, shaped (batch, time), is false, the step is left out and
/// gives 0.
Arrays gated_delta_update(const array& q, const array& k, const array& v, const array& gamma,
                          const array& beta, const OptionalArray& initial_state = std::nullopt,
                          const OptionalArray& mask = std::nullopt);

}  // namespace brazen::fast
