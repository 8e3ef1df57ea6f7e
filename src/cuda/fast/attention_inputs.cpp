#include <algorithm>

#include "core/ops/fast.h"
#include "cuda/fast/attention.h"
#include "cuda/tensors.h"

namespace brazen::cuda {
namespace {

constexpr int kMaskInput = 3;
/// With fewer, there is hardly a tile to skip.
constexpr int64_t kFewestSpannedKeys = 256;

int64_t packed_width(int64_t width, Dtype dtype) {
  return round_up(std::max<int64_t>(width, 1), kPackBytes / size_of(dtype));
}

/// A mask with length 1 along the outer axes that it is broadcast along.
Tensor without_repeats(Tensor mask) {
  for (int axis = 0; axis < 3; ++axis) {
    if (mask.strides[axis] == 0) mask.shape[axis] = std::min<int64_t>(mask.shape[axis], 1);
  }
  return mask;
}

/// Only the last axis is ever spelled out.
Tensor dense_mask(const Tensor& given, const Shape& scores) {
  const Tensor mask = without_repeats(given.broadcast_to(scores));
  return (mask.buffer ? with_dense_rows(mask) : row_major(mask)).broadcast_to(scores);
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

Tensor with_packed_rows(const Tensor& tensor) {
  Shape shape = tensor.shape;
  shape[3] = packed_width(shape[3], tensor.dtype);
  if (shape[3] == tensor.dim(3)) {
    return has_aligned_rows(tensor, kPackBytes) ? tensor : row_major(tensor, kPackBytes);
  }
  const Tensor padded = empty(shape, tensor.dtype);
  fill_with_zeros(padded);
  Tensor inside = padded.view(tensor.shape, padded.strides);
  copy(tensor, inside);
  return inside;
}

Tensor empty_with_packed_rows(const Shape& shape, Dtype dtype) {
  Tensor tensor =
      empty_by_position({shape[0], shape[1], shape[2], packed_width(shape[3], dtype)}, dtype);
  tensor.shape[3] = shape[3];
  return tensor;
}

AttentionInputs::AttentionInputs(const Task& task, const AttentionShape& shape)
    : q_(with_packed_rows(task.input(0))),
      k_(with_packed_rows(task.input(1))),
      v_(with_packed_rows(task.input(2))) {
  const auto params = task.params<op::AttentionParams>();
  if (shape.mask) {
    const bool seen = true;
    mask_ = dense_mask(
        params.has_mask != 0 ? task.input_or_scalar(kMaskInput) : Tensor::wrap(&seen, {}, bool_),
        {q_.dim(0), q_.dim(1), q_.dim(2), shape.keys});
  }
  if (params.has_sinks != 0) {
    sinks_ = converted(task.input_or_scalar(kMaskInput + (params.has_mask != 0)), shape.dtype);
  }
  args_ = {.q = head_tensor(q_),
           .k = head_tensor(k_),
           .v = head_tensor(v_),
           .mask = shape.mask ? head_tensor(mask_) : HeadTensor{},
           .sinks = sinks_.data,
           .keys = band_of(params, q_.dim(2), shape.keys),
           .heads = static_cast<int>(q_.dim(1)),
           .queries = static_cast<int>(q_.dim(2)),
           .rows = static_cast<int>(shape.rows),
           .group_size = static_cast<int>(q_.dim(1) / k_.dim(1)),
           .key_width = static_cast<int>(shape.key_width),
           .value_width = static_cast<int>(shape.value_width),
           .scale = static_cast<float>(params.scale),
           .group = divider_by(q_.dim(1) / k_.dim(1)),
           .key_heads = divider_by(k_.dim(1))};
}

void AttentionInputs::find_spans() {
  if (!mask_.buffer || mask_.dim(3) < kFewestSpannedKeys) return;
  Tensor rows = without_repeats(mask_);
  const Shape shape = dims(rows.shape, 0, 3);
  // Reading a mask twice pays only if its rows are shared.
  if (product(shape) == product(dims(mask_.shape, 0, 3)) || product(shape) > INT32_MAX) return;
  spans_ = empty(join(shape, {sizeof(MaskSpan)}), uint8);
  const Strides strides =
      broadcast_strides(shape, row_major_strides(shape), dims(mask_.shape, 0, 3));
  args_.spans = {spans_.data, {strides[0], strides[1], strides[2]}};
  const MaskSpanArgs args{rows_of(rows), spans_.as<MaskSpan>(), static_cast<int>(product(shape)),
                          args_.keys.count};
  launch(kernel("fast/mask_spans.cuh", "find_mask_spans", mask_.dtype),
         {ceil_div(args.rows, kSpanThreads / kWarp), kSpanThreads, 0, true}, args);
}

AttentionArgs AttentionInputs::arguments(const Tensor& out) const {
  AttentionArgs args = args_;
  args.out = head_tensor(out);
  return args;
}

}  // namespace brazen::cuda
