#pragma once

// What every back end's attention kernels are given, whichever op or rewrite asked for it.

#include <limits>
#include <optional>

#include "core/ops/fast.h"
#include "core/schedule/task.h"

namespace brazen {

inline constexpr float kHiddenScore = -std::numeric_limits<float>::infinity();
/// Programs hide keys by adding their dtype's lowest number. Floats near this one are 2^103 apart,
/// so no product of a query and a key makes up the difference to the next.
inline constexpr float kRemoteScore = -0x1p127F;

/// Keys or values, (B, Hkv, S, width).
struct KeyValues {
  Tensor rows;  ///< The numbers, or their packed codes.
  int64_t width = 0;
  /// Only for packed rows, which are the "weights" of quantized.h in an affine format.
  std::optional<int64_t> format = {};
  Tensor scales = {}, biases = {};
};

/// More features of each query (B, H, L, width) and key (B, Hkv, S, width), whose product has a
/// scale of its own. Latent attention keeps its rotated features apart so.
struct ExtraFeatures {
  Tensor q, k;
  float scale;
};

/// Where one sequence's keys and values are in pools, whose first axis is the page.
struct PageList {
  const int32_t* entries;  ///< In host memory. Key j is in page `entries[first + j / page size]`.
  int64_t first, key_count;
};

/// kAttention's inputs and parameters, and some choices that only rewrites make.
struct AttentionProblem {
  /// Of a task of kAttention or kAttentionBackward.
  static AttentionProblem of(const Task& task);
  /// With neither mask nor sinks, whatever the parameters say.
  static AttentionProblem of(const op::AttentionParams& params, const Tensor& q, const Tensor& k,
                             const Tensor& v);

  int64_t key_count() const { return pages ? pages->key_count : k.rows.dim(2); }
  Shape scores_shape() const { return {q.dim(0), q.dim(1), q.dim(2), key_count()}; }
  /// Takes a mask that broadcasts to the scores.
  void set_mask(const Tensor& given);
  /// A key whose mask leaves it at most this score has no weight at all beside one that it leaves
  /// more. So kernels may skip such keys, but not in a row of the mask that has no others.
  float negligible_score() const;
  /// Copies the keys, with their extra features after them.
  void join_extra_keys(Backend& backend);

  Tensor q;
  KeyValues k, v;
  float scale = 1;
  bool causal = false;
  int64_t window = -1;
  /// It has four axes, and the last is as long as the keys. Any that it is broadcast along has
  /// length 1. This and the sinks may be host scalars.
  std::optional<Tensor> mask = {};
  std::optional<Tensor> sinks = {};

  std::optional<ExtraFeatures> extra = {};
  /// If set, a score is `cap * tanh(scale * q k)` before it meets the mask.
  std::optional<float> cap = {};
  /// The score of a key that a boolean mask hides.
  float fill = kHiddenScore;
  /// Every real score is above this. It is higher where a program had them in float16.
  float lowest_score = kRemoteScore;
  /// The output of a query whose scores are all minus infinity: zero or NaN.
  float empty_output = 0;
  /// Only on the CPU, for one sequence of kPagedAttention.
  std::optional<PageList> pages = {};
};

/// Gives a task its output from a (B, H, L, Dv) result, by splitting or dropping axes.
void alias_attention_output(Task& task, const Tensor& result);

}  // namespace brazen
