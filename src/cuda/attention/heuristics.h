#pragma once

// The choice of attention's tiles, which depends only on sizes and on the GPU's limits.

#include <optional>

#include "core/ops/attention.h"
#include "core/runtime/backend.h"
#include "cuda/kernels/attention/args.h"

namespace brazen::cuda {

struct AttentionShape {
  AttentionShape() = default;
  explicit AttentionShape(const AttentionProblem& problem);

  Dtype dtype;
  std::optional<Dtype> mask;
  int64_t pairs, rows, keys;
  int64_t seen_keys;  ///< The most that kWarpRows rows see between them.
  int64_t key_width, value_width;
  int score_options;
  bool is_packed;
  /// Whether the values are wider than a slice, and are the first columns of the keys.
  bool keys_hold_values;
};

/// The arguments of AttentionTraits (kernels/attention/block.cuh), and what else a launch needs.
struct AttentionPlan {
  MmaKind kind;
  int64_t key_width, value_width, warps, step, stages;
  int64_t shared_bytes;
  int64_t splits = 1, split_keys = 0;
};

/// What a single warp multiplies a dtype with.
MmaKind warp_kind(Dtype dtype);
/// Whether the forward pass has a plan for heads so wide.
bool fits_shared_memory(Dtype dtype, int64_t key_width, int64_t value_width);

// Each gives nothing if its kernel does not suit the shape.
std::optional<AttentionPlan> plan_flash_decoding(const AttentionShape& shape);
std::optional<AttentionPlan> plan_flash_attention(const AttentionShape& shape);
std::optional<AttentionPlan> plan_flash_backward(const AttentionShape& shape);

/// Its `splits` are the blocks that share all the work on a slice.
std::optional<AttentionPlan> plan_paged_decoding(const AttentionShape& shape, int64_t sequences);
std::optional<AttentionPlan> plan_paged_prefill(const AttentionShape& shape);

/// The most tokens of a sequence that `paged_decoding` should take, among so many sequences.
int64_t few_paged_tokens(const AttentionShape& shape, int64_t sequences, int64_t group_size);
/// The time that a decoding kernel takes to merge one split of so many rows, in rounds of steps.
float merge_cost(const AttentionShape& shape, const AttentionPlan& plan, int64_t rows);

/// Whether `flash_decoding` should wait for a pass over its mask.
bool repays_mask_spans(const AttentionShape& shape, bool is_ragged);

/// The pairs in a section (see AttentionArgs), if each has `tiles` blocks that read `streamed`
/// rows.
int64_t section_pairs(const AttentionShape& shape, int64_t tiles, int64_t streamed);

}  // namespace brazen::cuda
