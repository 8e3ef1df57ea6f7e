#include "cpu/attention/attention.h"

#include "cpu/convert.h"

namespace brazen::cpu {

Attention::Attention(const AttentionProblem& given)
    : problem(given),
      mask(given),
      key_heads(given.k.rows.dim(1)),
      group(given.q.dim(1) / key_heads),
      pairs(given.q.dim(0) * key_heads),
      queries_per_pair(given.q.dim(2) * group),
      key_count(given.key_count()),
      key_width(given.k.width),
      value_width(given.v.width),
      key_stride(round_up(key_width, kRowPadding)),
      value_stride(round_up(value_width, kRowPadding)),
      work(static_cast<double>(pairs * queries_per_pair) * static_cast<double>(key_count + 1) *
           static_cast<double>(key_stride + value_stride)) {
  if (problem.sinks) sinks_ = converted(*problem.sinks, float32);
}

KeyRange Attention::band(int64_t position) const {
  const int64_t own = position + key_count - problem.q.dim(2);
  KeyRange range{0, key_count};
  if (problem.window > 0) range = {own - problem.window + 1, own + problem.window};
  if (problem.causal) range.end = own + 1;
  return range.within({0, key_count});
}

Visible Attention::visible(const Queries& run) const {
  Visible visible;
  visible.any = {};
  for (int64_t i = 0; i < run.count; ++i) {
    const int64_t position = position_of(run, i);
    visible.each[i] = mask.span(run.batch, head_of(run, i), position).within(band(position));
    visible.any = visible.any.joined(visible.each[i].seen);
  }
  return visible;
}

Matrix Attention::query_rows(const Tensor& tensor, const Queries& run, int64_t i) const {
  return Matrix::of(tensor, run.batch * tensor.strides[0] + head_of(run, i) * tensor.strides[1] +
                                position_of(run, i) * tensor.strides[2]);
}

void Attention::load_rows(const Tensor& tensor, const Queries& run, float* rows,
                          int64_t stride) const {
  const GemmKernels& kernels = gemm_kernels();
  for (int64_t i = 0; i < std::min(group, run.count); ++i) {
    kernels.pack(query_rows(tensor, run, i), ceil_div(run.count - i, group), tensor.shape[3],
                 kernels.rows_at(rows + i * stride, group * stride));
  }
}

void Attention::store_rows(const float* rows, const Queries& run, const Tensor& tensor,
                           float factor) const {
  const int64_t stride = round_up(tensor.shape[3], kRowPadding);
  for (int64_t i = 0; i < std::min(group, run.count); ++i) {
    gemm_kernels().finish({.out = query_rows(tensor, run, i), .alpha = factor}, 0,
                          ceil_div(run.count - i, group), 0, tensor.shape[3], rows + i * stride,
                          group * stride);
  }
}

void Attention::load_queries(const Queries& run, float* rows) const {
  const auto load = [&](const Tensor& features, int64_t column, float scale) {
    load_rows(features, run, rows + column, key_stride);
    gemm_kernels().scale(rows + column, key_stride, run.count, features.dim(3), scale);
  };
  load(problem.q, 0, problem.scale);
  if (problem.extra) load(problem.extra->q, problem.q.dim(3), problem.extra->scale);
}

float Attention::sink(const Queries& run, int64_t i) const {
  return problem.sinks ? sinks_.as<float>()[head_of(run, i)] : kHiddenScore;
}

void Attention::start_softmax(const Queries& run, SoftmaxState& state) const {
  for (int64_t i = 0; i < kPanelQueries; ++i) {
    state.largest[i] = sink(run, std::min(i, run.count - 1));
    state.total[i] = problem.sinks ? 1 : 0;
  }
}

bool Attention::score(const Queries& run, const Visible& visible, float* query_columns,
                      const float* key_rows, KeyRange keys, float* scores,
                      Lookahead* lookahead) const {
  const AttentionKernels& kernels = attention_kernels();
  KeyRange common = keys;
  bool needs_mask = false;
  for (int64_t i = 0; i < run.count; ++i) {
    common = visible.each[i].seen.within(common);
    needs_mask |= visible.each[i].within(keys).needs_mask();
  }
  alignas(64) float bias[kTileKeys * kPanelQueries];
  if (needs_mask) {
    const std::byte* rows[kPanelQueries];
    for (int64_t i = 0; i < run.count; ++i) rows[i] = mask_row(run, i, keys.begin);
    const bool shows_any = kernels.load_bias(rows, mask.type().dtype, keys.size(), run.count, bias);
    if (!shows_any && mask.type().fill == kHiddenScore) return false;
  }
  gemm_kernels().multiply(
      {keys.size(), run.count, key_width, key_rows, key_stride, 1, scores, kPanelQueries},
      gemm_kernels().rows_at(query_columns, kPanelQueries), lookahead);
  if (problem.cap) kernels.soft_cap(scores, keys.size(), kPanelQueries, run.count, *problem.cap);
  if (needs_mask) kernels.add_bias(scores, bias, keys.size(), run.count, mask.type().fill);

  // Only the keys that some queries see and others do not need a look at each query's range.
  for (const KeyRange edge : {KeyRange{keys.begin, common.begin}, KeyRange{common.end, keys.end}}) {
    if (edge.size() == 0) continue;
    int32_t begin[kPanelQueries] = {};
    int32_t end[kPanelQueries] = {};
    for (int64_t i = 0; i < run.count; ++i) {
      const KeyRange range = visible.each[i].seen.within(edge);
      begin[i] = static_cast<int32_t>(range.begin - edge.begin);
      end[i] = static_cast<int32_t>(range.end - edge.begin);
    }
    kernels.hide_outside(scores + (edge.begin - keys.begin) * kPanelQueries, edge.size(), run.count,
                         begin, end);
  }
  return true;
}

void rows_to_tile(const float* rows, int64_t count, int64_t width, float* tile) {
  const GemmKernels& kernels = gemm_kernels();
  kernels.pack(Matrix::of(rows, 1, round_up(width, kRowPadding)), width, count,
               kernels.rows_at(tile, kPanelQueries));
}

void tile_to_rows(const float* tile, int64_t count, int64_t width, float* rows) {
  const GemmKernels& kernels = gemm_kernels();
  kernels.pack(Matrix::of(tile, 1, kPanelQueries), count, width,
               kernels.rows_at(rows, round_up(width, kRowPadding)));
}

}  // namespace brazen::cpu
