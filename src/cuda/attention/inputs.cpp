#include <algorithm>

#include "core/scalar/function.h"
#include "cuda/attention/attention.h"
#include "cuda/elementwise.h"
#include "cuda/quant/weights.h"
#include "cuda/tensors.h"

namespace brazen::cuda {
namespace {

/// With fewer, there is hardly a tile to skip.
constexpr int64_t kFewestSpannedKeys = 256;

int64_t packed_width(int64_t width, Dtype dtype) {
  return round_up(std::max<int64_t>(width, 1), kPackBytes / size_of(dtype));
}

Band band_of(const AttentionProblem& problem) {
  const int64_t queries = problem.q.dim(2), keys = problem.key_count();
  const int64_t own = keys - queries, widest = std::max(queries, keys);
  const int64_t window = problem.window > 0 ? std::min(problem.window, widest) : widest;
  return {static_cast<int>(own - window + 1), static_cast<int>(own + (problem.causal ? 1 : window)),
          static_cast<int>(keys)};
}

/// What the kernels multiply scores by last.
float last_scale(const AttentionProblem& problem) { return problem.cap.value_or(problem.scale); }

Weights weights_of(const KeyValues& stored) {
  return {quant::formats()[stored.format.value()], stored.rows, stored.scales, stored.biases};
}

}  // namespace

AttentionShape::AttentionShape(const AttentionProblem& problem) {
  const Tensor &q = problem.q, &k = problem.k.rows, &v = problem.v.rows;
  dtype = q.dtype;
  // The kernels without a mask look for the largest score before they scale it.
  if (!(last_scale(problem) > 0)) mask = bool_;
  if (problem.mask) mask = problem.mask->dtype;
  pairs = v.dim(0) * v.dim(1);
  rows = q.dim(1) / v.dim(1) * q.dim(2);
  keys = seen_keys = v.dim(2);
  if (problem.window > 0 && problem.window < keys) {
    const int64_t later = problem.causal ? 0 : problem.window - 1;
    seen_keys = std::min(keys, problem.window + later + std::min<int64_t>(q.dim(2), kWarpRows) - 1);
  }
  key_width = packed_width(problem.k.width, dtype);
  value_width = packed_width(problem.v.width, dtype);
  score_options = (problem.cap ? kCapped : 0) | (problem.fill != kHiddenScore ? kFilled : 0);
  is_packed = problem.k.format.has_value();
  keys_hold_values = !is_packed && k.data == v.data && k.strides == v.strides &&
                     v.dim(3) > kMaxSliceWidth && v.dim(3) % kMaxSliceWidth == 0 &&
                     v.dim(3) <= k.dim(3);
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

void join_extra_features(AttentionProblem& problem, Backend& backend) {
  const ExtraFeatures& extra = problem.extra.value();
  const Tensor own = problem.q;
  problem.join_extra_keys(backend);
  problem.q = empty(join(dims(own.shape, 0, 3), {problem.k.width}), own.dtype);
  copy(own, problem.q.view(own.shape, problem.q.strides));

  // The kernels have one scale for all features.
  const float ratio = extra.scale / problem.scale;
  const auto step = [](scalar::Function function) { return static_cast<int64_t>(function); };
  const Program rescale{{{step(scalar::Function::astype), float32, 1, {0}},
                         {step(scalar::Function::multiply), float32, 2, {2, 1}},
                         {step(scalar::Function::astype), own.dtype, 1, {3}}}};
  const Tensor factor = Tensor::wrap(&ratio, {}, float32);
  const Tensor rest = problem.q.view(extra.q.shape, problem.q.strides, own.dim(3));
  run_program(rescale, std::array{&extra.q, &factor}, std::array{&rest});
}

AttentionArgs attention_args(const AttentionProblem& problem, const AttentionShape& shape,
                             Temporaries& temporaries) {
  const Tensor &q = problem.q, &k = problem.k.rows;
  AttentionArgs args{.q = with_packed_rows(q, temporaries),
                     .keys = band_of(problem),
                     .heads = static_cast<int>(q.dim(1)),
                     .queries = static_cast<int>(q.dim(2)),
                     .rows = static_cast<int>(shape.rows),
                     .group_size = static_cast<int>(q.dim(1) / k.dim(1)),
                     .key_width = static_cast<int>(shape.key_width),
                     .value_width = static_cast<int>(shape.value_width),
                     .scale = last_scale(problem),
                     .group = divider_by(q.dim(1) / k.dim(1)),
                     .kv_heads = divider_by(k.dim(1)),
                     .first_scale = problem.scale,
                     .fill = problem.fill,
                     .empty_output = problem.empty_output};
  if (shape.mask) {
    const bool seen = true;
    const Tensor mask =
        problem.mask ? *problem.mask : Tensor::wrap(&seen, {}, bool_).broadcast_to({shape.keys});
    const bool is_dense = mask.buffer && has_aligned_rows(mask, 1);
    args.mask = head_tensor(
        temporaries.keep((is_dense ? mask : row_major(mask)).broadcast_to(problem.scores_shape())));
  }
  if (problem.sinks) args.sinks = temporaries.keep(converted(*problem.sinks, shape.dtype)).data;
  return args;
}

void bind_plain_rows(const AttentionProblem& problem, AttentionArgs& args,
                     Temporaries& temporaries) {
  const auto plain = [&](const KeyValues& stored) {
    if (!stored.format) return with_packed_rows(stored.rows, temporaries);
    const Tensor& decoded = temporaries.keep(
        empty(join(dims(stored.rows.shape, 0, 3), {stored.width}), problem.q.dtype));
    dequantize(weights_of(stored), decoded);
    return head_tensor(decoded);
  };
  args.k = plain(problem.k);
  args.v = plain(problem.v);
}

std::string bind_cache(const AttentionProblem& problem, const AttentionShape& shape,
                       AttentionArgs& args, Temporaries& temporaries) {
  if (!problem.k.format) {
    bind_plain_rows(problem, args, temporaries);
    return instance_of("PlainCache", shape.keys_hold_values);
  }
  const auto bind = [&](const KeyValues& stored, HeadTensor& codes, GroupScales& groups) {
    Weights weights = weights_of(stored);
    std::string decoder = weights.decoder();
    HeadTensor* const parts[] = {&codes, &groups.scales, &groups.biases};
    for (int i = 0; i < 3; ++i) {
      Tensor& part = weights.parts[i];
      for (int64_t& stride : part.strides) stride *= part.itemsize();
      *parts[i] = head_tensor(temporaries.keep(std::move(part)));
    }
    return decoder;
  };
  const std::string key_decoder = bind(problem.k, args.k, args.key_groups);
  return instance_of("PackedCache", key_decoder, bind(problem.v, args.v, args.value_groups));
}

void find_mask_spans(const AttentionProblem& problem, const AttentionShape& shape,
                     AttentionArgs& args, Temporaries& temporaries) {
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
  MaskSpanArgs finder{{args.mask.data, rows, shape.keys, 1},
                      spans.as<Span>(),
                      problem.fill,
                      problem.negligible_score()};
  if (!make_walk(distinct, {&strides, 1}, finder.mask.starts, {&finder.mask.steps, 1})) return;
  launch(kernel("attention/mask_spans.cuh", "find_mask_spans", *shape.mask),
         row_launch(rows, kWarp, kSpanThreads), finder);
  strides = broadcast_strides(distinct, row_major_strides(distinct), all);
  args.spans = {spans.data, strides[0], strides[1], strides[2]};
}

}  // namespace brazen::cuda
