#pragma once

// Most masks show each query one run of keys. Knowing it, attention skips the keys outside, and
// does not read the mask for those inside.

#include <vector>

#include "core/ops/attention.h"
#include "cpu/attention/attention_kernels.h"

namespace brazen::cpu {

/// A problem's mask, which may be absent, and the span of each of its rows.
class Mask {
 public:
  explicit Mask(const AttentionProblem& problem);

  KeySpan span(int64_t batch, int64_t head, int64_t position) const {
    return spans_[batch * span_strides_[0] + head * span_strides_[1] + position * span_strides_[2]];
  }
  /// A query's dense row, from `key` on.
  const std::byte* row(int64_t batch, int64_t head, int64_t position, int64_t key) const {
    const Strides& strides = rows_.strides;
    return rows_.data + (batch * strides[0] + head * strides[1] + position * strides[2] + key) *
                            rows_.itemsize();
  }
  MaskType type() const { return {rows_.dtype, fill_}; }

 private:
  Tensor rows_;
  float fill_;
  std::vector<KeySpan> spans_;
  Strides span_strides_{0, 0, 0};
};

}  // namespace brazen::cpu
