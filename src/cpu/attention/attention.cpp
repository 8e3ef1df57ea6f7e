#include "cpu/attention/attention.h"

#include <limits>

#include "cpu/convert.h"
#include "cpu/copy.h"

namespace brazen::cpu {

Attention::Attention(const Task& task)
    : q(task.input(0)),
      k(task.input(1)),
      v(task.input(2)),
      params(task.params<op::AttentionParams>()),
      key_heads(k.shape[1]),
      group(q.shape[1] / key_heads),
      pairs(q.shape[0] * key_heads),
      queries_per_pair(q.shape[2] * group),
      key_count(k.shape[2]),
      key_width(k.shape[3]),
      value_width(v.shape[3]),
      key_stride(round_up(key_width, kRowPadding)),
      value_stride(round_up(value_width, kRowPadding)),
      work(static_cast<double>(pairs * queries_per_pair) * static_cast<double>(key_count + 1) *
           static_cast<double>(key_stride + value_stride)) {
  int input = 3;
  if (params.has_mask != 0) {
    // Only the last axis is ever spelled out: axes that the mask is broadcast along stay so.
    const Shape shape{q.shape[0], q.shape[1], q.shape[2], key_count};
    mask_ = task.input(input++).broadcast_to(shape);
    for (int axis = 0; axis < 3; ++axis) {
      if (mask_.strides[axis] == 0) mask_.shape[axis] = std::min<int64_t>(shape[axis], 1);
    }
    mask_ = with_dense_rows(mask_).broadcast_to(shape);
  }
  if (params.has_sinks != 0) sinks_ = converted(task.input(input), float32);
}

KeyRange Attention::visible(int64_t position) const {
  const int64_t own = position + key_count - q.shape[2];
  KeyRange range{0, key_count};
  if (params.window > 0) range = {own - params.window + 1, own + params.window};
  if (params.causal != 0) range.end = own + 1;
  return range.within({0, key_count});
}

Matrix Attention::query_rows(const Tensor& tensor, const Queries& run, int64_t i) const {
  return Matrix::of(tensor, run.batch * tensor.strides[0] + head_of(run, i) * tensor.strides[1] +
                                position_of(run, i) * tensor.strides[2]);
}

void Attention::load_rows(const Tensor& tensor, const Queries& run, float* rows) const {
  const GemmKernels& kernels = gemm_kernels();
  const int64_t stride = round_up(tensor.shape[3], kRowPadding);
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
  load_rows(q, run, rows);
  gemm_kernels().scale(rows, key_stride, run.count, key_width, static_cast<float>(params.scale));
}

const std::byte* Attention::mask_row(const Queries& run, int64_t i, int64_t key) const {
  return params.has_mask != 0 ? query_rows(mask_, run, i).data + key * mask_.itemsize() : nullptr;
}

float Attention::sink(const Queries& run, int64_t i) const {
  return params.has_sinks != 0 ? sinks_.as<float>()[head_of(run, i)]
                               : -std::numeric_limits<float>::infinity();
}

void Attention::start_softmax(const Queries& run, SoftmaxState& state) const {
  for (int64_t i = 0; i < kPanelQueries; ++i) {
    state.largest[i] = sink(run, std::min(i, run.count - 1));
    state.total[i] = params.has_sinks != 0 ? 1 : 0;
  }
}

bool Attention::score(const Queries& run, float* query_columns, const float* key_rows,
                      KeyRange keys, float* scores, Lookahead* lookahead) const {
  const AttentionKernels& kernels = attention_kernels();
  alignas(64) float bias[kTileKeys * kPanelQueries];
  if (params.has_mask != 0) {
    const std::byte* rows[kPanelQueries];
    for (int64_t i = 0; i < run.count; ++i) {
      rows[i] = i < group ? mask_row(run, i, keys.begin)
                          : rows[i - group] + mask_.strides[2] * mask_.itemsize();
    }
    if (!kernels.load_bias(rows, mask_.dtype, keys.size(), run.count, bias)) return false;
  }
  gemm_kernels().multiply(
      {keys.size(), run.count, key_width, key_rows, key_stride, 1, scores, kPanelQueries},
      gemm_kernels().rows_at(query_columns, kPanelQueries), lookahead);
  if (params.has_mask != 0) kernels.add_bias(scores, bias, keys.size(), run.count);

  // Only the keys that some queries see and others do not need a look at each query's range.
  const int64_t first_position = position_of(run, 0);
  const KeyRange common =
      KeyRange{visible(position_of(run, run.count - 1)).begin, visible(first_position).end}.within(
          keys);
  for (const KeyRange edge : {KeyRange{keys.begin, common.begin}, KeyRange{common.end, keys.end}}) {
    if (edge.size() == 0) continue;
    int32_t begin[kPanelQueries] = {};
    int32_t end[kPanelQueries] = {};
    for (int64_t i = 0, position = first_position; i < run.count; ++position) {
      const KeyRange range = visible(position).within(edge);
      for (; i < std::min(run.count, (position + 1) * group - run.first); ++i) {
        begin[i] = static_cast<int32_t>(range.begin - edge.begin);
        end[i] = static_cast<int32_t>(range.end - edge.begin);
      }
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
