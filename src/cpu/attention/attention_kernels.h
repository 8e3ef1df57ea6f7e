#pragma once

// The vector loops of attention that are not matrix products. A hidden key has the score -infinity.
//
// A tile of scores has a row for each key, and kPanelQueries floats in a row, of which the first
// `width` are queries. Softmax then runs down the columns, and never crosses lanes.

#include <cstddef>
#include <cstdint>

#include "brazen/dtype.h"
#include "cpu/isa.h"

namespace brazen::cpu {

inline constexpr int64_t kPanelQueries = 64;

/// The running softmax of each query of a tile: its largest score, and the sum of its weights,
/// which are exp(score - largest).
struct SoftmaxState {
  alignas(64) float largest[kPanelQueries];
  alignas(64) float total[kPanelQueries];
};

struct AttentionKernels {
  /// Hides the keys outside each query's [begin, end).
  void (*hide_outside)(float* scores, int64_t keys, int64_t width, const int32_t* begin,
                       const int32_t* end);
  /// Turns each query's dense row of a mask into a tile for `add_bias`, which needs room for a
  /// multiple of 16 keys. Gives false if every key is hidden.
  bool (*load_bias)(const std::byte* const* rows, Dtype dtype, int64_t keys, int64_t width,
                    float* bias);
  void (*add_bias)(float* scores, const float* bias, int64_t keys, int64_t width);
  /// Turns scores into weights and adds them to the state. The `sum_rows` rows of `sums`, which
  /// were weighted against the old largest scores, are rescaled to the new.
  void (*weigh)(float* scores, int64_t keys, int64_t width, SoftmaxState& state, float* sums,
                int64_t sum_rows);
  /// Divides each column by its total, or zeroes it if that is zero.
  void (*normalize)(float* values, int64_t rows, int64_t width, const SoftmaxState& state);
  /// Turns the cotangents of probabilities into those of their scores. `means` gets each query's
  /// sum of probability times cotangent.
  void (*softmax_backward)(const float* probabilities, float* cotangents, int64_t keys,
                           int64_t width, float* means);

  /// Turns one query's padded row of scores into weights. `mask`, a dense row, may be null.
  void (*weigh_row)(float* scores, int64_t keys, const std::byte* mask, Dtype mask_dtype,
                    int64_t begin, int64_t end, float& largest, float& total);
};

BRAZEN_SIMD_TABLE(AttentionKernels, attention_kernels)

}  // namespace brazen::cpu
