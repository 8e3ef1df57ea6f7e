#include <algorithm>

#include "core/ops/fast.h"
#include "cuda/attention/attention.h"
#include "cuda/tensors.h"

namespace brazen::cuda {
namespace {

constexpr int kMaskInput = 3;
/// With fewer, there is hardly a tile to skip.
constexpr int64_t kFewestSpannedKeys = 256;

int64_t packed_width(int64_t width, Dtype dtype) {
  return round_up(std::max<int64_t>(width, 1), kPackBytes / size_of(dtype));
}

/// Only the last axis is ever spelled out.
Tensor dense_mask(const Tensor& given, const Shape& scores) {
  Tensor mask = given.broadcast_to(scores);
  for (int axis = 0; axis < 3; ++axis) {
    if (mask.strides[axis] == 0) mask.shape[axis] = std::min<int64_t>(mask.shape[axis], 1);
  }
  return (mask.buffer && has_aligned_rows(mask, 1) ? mask : row_major(mask)).broadcast_to(scores);
}

Band band_of(const op::AttentionParams& params, int64_t queries, int64_t keys) {
  const int64_t own = keys - queries, widest = std::max(queries, keys);
  const int64_t window = params.window > 0 ? std::min(params.window, widest) : widest;
  return {static_cast<int>(own - window + 1),
          static_cast<int>(own + (params.causal != 0 ? 1 : window)), static_cast<int>(keys)};
}

}  // namespace

AttentionShape::AttentionShape(const Task& task) {
  const auto params = task.params<op::AttentionParams>();
  const Tensor &q = task.input_or_scalar(0), &v = task.input_or_scalar(2);
  dtype = q.dtype;
  // The kernels without a mask look for the largest score before they scale it.
  if (!(static_cast<float>(params.scale) > 0)) mask = bool_;
  if (params.has_mask != 0) mask = task.input_or_scalar(kMaskInput).dtype;
  pairs = v.dim(0) * v.dim(1);
  rows = q.dim(1) / v.dim(1) * q.dim(2);
  keys = seen_keys = v.dim(2);
  if (params.window > 0 && params.window < keys) {
    const int64_t later = params.causal != 0 ? 0 : params.window - 1;
    seen_keys = std::min(keys, params.window + later + std::min<int64_t>(q.dim(2), kWarpRows) - 1);
  }
  key_width = packed_width(q.dim(3), dtype);
  value_width = packed_width(v.dim(3), dtype);
}

Tensor empty_by_position(const Shape& shape, Dtype dtype, int64_t pitch) {
  Tensor tensor = empty({shape[0], shape[2], shape[1], pitch}, dtype);
  tensor.shape = shape;
  std::swap(tensor.strides[1], tensor.strides[2]);
  return tensor;
}

HeadTensor with_packed_rows(const Tensor& tensor, Temporaries& temporaries) {
  const int64_t width = packed_width(tensor.dim(3), tensor.dtype);
  if (width == tensor.dim(3)) {
    if (has_aligned_rows(tensor, kPackBytes)) return head_tensor(tensor);
    return head_tensor(temporaries.keep(row_major(tensor, kPackBytes)));
  }
  const Tensor& padded =
      temporaries.keep(empty(join(dims(tensor.shape, 0, 3), {width}), tensor.dtype));
  fill_with_zeros(padded);
  copy(tensor, padded.view(tensor.shape, padded.strides));
  return head_tensor(padded);
}

AttentionArgs attention_args(const Task& task, const AttentionShape& shape,
                             Temporaries& temporaries) {
  const auto params = task.params<op::AttentionParams>();
  const Tensor &q = task.input(0), &k = task.input(1);
  AttentionArgs args{.q = with_packed_rows(q, temporaries),
                     .k = with_packed_rows(k, temporaries),
                     .v = with_packed_rows(task.input(2), temporaries),
                     .keys = band_of(params, q.dim(2), shape.keys),
                     .heads = static_cast<int>(q.dim(1)),
                     .queries = static_cast<int>(q.dim(2)),
                     .rows = static_cast<int>(shape.rows),
                     .group_size = static_cast<int>(q.dim(1) / k.dim(1)),
                     .key_width = static_cast<int>(shape.key_width),
                     .value_width = static_cast<int>(shape.value_width),
                     .scale = static_cast<float>(params.scale),
                     .group = divider_by(q.dim(1) / k.dim(1)),
                     .kv_heads = divider_by(k.dim(1))};
  if (shape.mask) {
    const bool seen = true;
    args.mask = head_tensor(temporaries.keep(dense_mask(
        params.has_mask != 0 ? task.input_or_scalar(kMaskInput) : Tensor::wrap(&seen, {}, bool_),
        {q.dim(0), q.dim(1), q.dim(2), shape.keys})));
  }
  if (params.has_sinks != 0) {
    const Tensor& sinks = task.input_or_scalar(kMaskInput + (params.has_mask != 0));
    args.sinks = temporaries.keep(converted(sinks, shape.dtype)).data;
  }
  return args;
}

void find_mask_spans(const AttentionShape& shape, AttentionArgs& args, Temporaries& temporaries) {
  if (!shape.mask || shape.keys < kFewestSpannedKeys) return;
  const Shape all{shape.pairs / args.kv_heads.divisor, args.heads, args.queries};
  Strides strides{args.mask.batch_stride, args.mask.head_stride, args.mask.position_stride};
  Shape distinct = all;
  for (int axis = 0; axis < 3; ++axis) {
    if (strides[axis] == 0) distinct[axis] = 1;
  }
  const int64_t rows = product(distinct);
  // Reading a mask twice pays only if its rows are shared.
  if (rows == product(all) || rows > INT32_MAX) return;
  const Tensor& spans = temporaries.keep(empty({rows, sizeof(Span)}, uint8));
  MaskSpanArgs finder{{args.mask.data, rows, shape.keys, 1}, spans.as<Span>()};
  if (!make_walk(distinct, {&strides, 1}, finder.mask.starts, {&finder.mask.steps, 1})) return;
  launch(kernel("attention/mask_spans.cuh", "find_mask_spans", *shape.mask),
         row_launch(rows, kWarp, kSpanThreads), finder);
  strides = broadcast_strides(distinct, row_major_strides(distinct), all);
  args.spans = {spans.data, strides[0], strides[1], strides[2]};
}

}  // namespace brazen::cuda
