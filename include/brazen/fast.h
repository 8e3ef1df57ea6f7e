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

/// Writes `rows`, shaped (tokens, heads, width), into `pool`, shaped (pages, heads, page size,
/// width). Each token's int32 slot is `page * page size + place`, or negative to skip the token.
///
/// The pool is written in place, and never copied: evaluation throws if anything else holds it.
array write_pages(const array& pool, const array& rows, const array& slots);

/// Causal attention of many sequences, whose keys and values are in pools that `write_pages` has
/// filled, up to and including those of the tokens in `q`. That is (tokens, heads, key width), and
/// the result is (tokens, heads, value width), with zeros for tokens that are in no sequence.
///
/// - `keys` and `values` are one pool each, or three: the codes, scales and biases of `quantize`
///   with 8 bits. The page size is a power of two from 16 to 256. With no `values`, they are the
///   first `value_width` features of the keys.
/// - `sequences` is int32 (n, 4). A row has a sequence's first token, its number of tokens, its
///   length with those, and where its list of pages starts in `pages`, which is int32. Rows are in
///   order of their tokens, and those with no tokens are ignored.
/// - `window_size` and `sinks` are as in `scaled_dot_product_attention`. Keys that no token sees
///   are not read. A positive `softcap` makes each score `softcap * tanh(score / softcap)`.
array paged_attention(const array& q, const Arrays& keys, const Arrays& values,
                      const array& sequences, const array& pages, float scale, int window_size = -1,
                      float softcap = 0, const OptionalArray& sinks = std::nullopt,
                      int value_width = 0);

/// Gives E4M3 codes shaped like `x`, whose last axis must be a multiple of 16, and a bfloat16 scale
/// for each row, shaped (..., 1). That is the least power of two, from 2^-126, which brings the row
/// within 448, or NaN if the row is not finite.
Arrays quantize_fp8(const array& x);

/// The product of E4M3 codes `a`, (..., K), and the transpose of `b`, (N, K), as bfloat16 or
/// float32. K must be a multiple of 16. FP8 tensor cores may keep only 14 bits of a running sum.
array fp8_matmul(const array& a, const array& b, Dtype dtype = bfloat16);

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
