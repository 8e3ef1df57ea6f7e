#include "cpu/attention/mask.h"

#include "cpu/copy.h"
#include "cpu/pool.h"

namespace brazen::cpu {

Mask::Mask(const AttentionProblem& problem) : fill_(problem.fill) {
  const KeyRange all{0, problem.key_count()};
  if (!problem.mask) {
    spans_ = {{all, all}};
    return;
  }
  const Tensor dense = with_dense_rows(*problem.mask);
  const Shape scores = problem.scores_shape(), distinct = dims(dense.shape, 0, 3);
  rows_ = dense.broadcast_to(scores);
  span_strides_ = broadcast_strides(distinct, row_major_strides(distinct), dims(scores, 0, 3));
  spans_.resize(product(distinct));

  const float negligible = problem.negligible_score();
  const auto span_of = [&](const std::byte* row) {
    const auto find = attention_kernels().find_span;
    KeySpan span = find(row, dense.dtype, all.end, negligible);
    const bool is_empty = span.seen.size() == 0;
    if (dense.dtype != bool_)
      return is_empty ? find(row, dense.dtype, all.end, kHiddenScore) : span;
    if (!(fill_ <= (is_empty ? kHiddenScore : negligible))) span.seen = all;
    return span;
  };
  parallel_for(std::ssize(spans_), grain_for(all.end / 4), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      spans_[i] = span_of(dense.data + offset_of(i, distinct, dense.strides) * dense.itemsize());
    }
  });
}

}  // namespace brazen::cpu
