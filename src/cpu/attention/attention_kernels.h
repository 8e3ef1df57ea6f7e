#pragma once

// The vector loops of attention that are not matrix products. A hidden key has the score -infinity.
//
// A tile of scores has a row for each key, and kPanelQueries floats in a row, of which the first
// `width` are queries. Softmax then runs down the columns, and never crosses lanes.

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "brazen/dtype.h"
#include "cpu/dense/gemm_kernels.h"
#include "cpu/isa.h"
#include "cpu/quant/quantized_kernels.h"

namespace brazen::cpu {

inline constexpr int64_t kPanelQueries = 64;

/// The keys in [begin, end).
struct KeyRange {
  int64_t begin, end;

  int64_t size() const { return end - begin; }
  /// The part inside `bounds`. It lies inside them even when it is empty.
  KeyRange within(KeyRange bounds) const {
    const int64_t first = std::clamp(begin, bounds.begin, bounds.end);
    return {first, std::clamp(end, first, bounds.end)};
  }
  /// The shortest range that has the keys of both.
  KeyRange joined(KeyRange other) const {
    if (size() == 0 || other.size() == 0) return size() == 0 ? other : *this;
    return {std::min(begin, other.begin), std::max(end, other.end)};
  }
};

/// What a query sees: no key outside `seen`, and those in `unmasked` with their scores as they are.
struct KeySpan {
  KeyRange seen, unmasked;

  KeySpan within(KeyRange bounds) const { return {seen.within(bounds), unmasked.within(bounds)}; }
  bool needs_mask() const { return unmasked.size() < seen.size(); }
};

struct MaskType {
  Dtype dtype;
  float fill;  ///< The score of a key that the mask hides.
};

/// The running softmax of each query of a tile: its largest score, and the sum of its weights,
/// which are exp(score - largest).
struct SoftmaxState {
  alignas(64) float largest[kPanelQueries];
  alignas(64) float total[kPanelQueries];
};

struct AttentionKernels {
  /// The span of a mask's dense row, in which a number of at most `negligible` hides its key.
  KeySpan (*find_span)(const std::byte* row, Dtype dtype, int64_t keys, float negligible);
  /// Replaces each score with `cap * tanh(score)`, in rows that lie `stride` floats apart.
  void (*soft_cap)(float* scores, int64_t rows, int64_t stride, int64_t width, float cap);
  /// Hides the keys outside each query's [begin, end).
  void (*hide_outside)(float* scores, int64_t keys, int64_t width, const int32_t* begin,
                       const int32_t* end);
  /// Turns each query's dense row of a mask into a tile for `add_bias`, which needs room for a
  /// multiple of 16 keys. Gives false if every key is hidden.
  bool (*load_bias)(const std::byte* const* rows, Dtype dtype, int64_t keys, int64_t width,
                    float* bias);
  void (*add_bias)(float* scores, const float* bias, int64_t keys, int64_t width, float fill);
  /// Turns scores into weights and adds them to the state. The `sum_rows` rows of `sums`, which
  /// were weighted against the old largest scores, are rescaled to the new.
  void (*weigh)(float* scores, int64_t keys, int64_t width, SoftmaxState& state, float* sums,
                int64_t sum_rows);
  /// Divides each column by its total, or multiplies it by `empty` if that is zero.
  void (*normalize)(float* values, int64_t rows, int64_t width, const SoftmaxState& state,
                    float empty);
  /// Turns the cotangents of probabilities into those of their scores. `means` gets each query's
  /// sum of probability times cotangent.
  void (*softmax_backward)(const float* probabilities, float* cotangents, int64_t keys,
                           int64_t width, float* means);

  /// Turns one query's padded row of scores into weights. `mask`, a dense row, may be null.
  void (*weigh_row)(float* scores, int64_t keys, const std::byte* mask, MaskType mask_type,
                    int64_t begin, int64_t end, float& largest, float& total);
};

BRAZEN_SIMD_TABLE(AttentionKernels, attention_kernels)

inline constexpr int64_t kMaxPackedWidth = 1024;

/// A block's codes stay in the first-level cache for all its passes.
inline constexpr int64_t kPackedBlockRows = 64;

/// HeadRows's products (key_values.h), for at most kPackedBlockRows rows from `first` on, of affine
/// codes of 4 or 8 bits and at most kMaxPackedWidth. They prefetch the block `rows_ahead` on.
struct PackedAttentionKernels {
  void (*dots)(const BlockProduct& product, const PackedMatrix& keys, int64_t first,
               int64_t rows_ahead);
  void (*sums)(const BlockProduct& product, const PackedMatrix& values, int64_t first,
               int64_t rows_ahead);
};

BRAZEN_SIMD_TABLE(PackedAttentionKernels, packed_attention_kernels)

}  // namespace brazen::cpu
