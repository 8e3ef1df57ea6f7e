#include "core/ops/attention.h"

#include <algorithm>

#include "core/runtime/backend.h"

namespace brazen {

AttentionProblem AttentionProblem::of(const op::AttentionParams& params, const Tensor& q,
                                      const Tensor& k, const Tensor& v) {
  return {.q = q,
          .k = {k, k.dim(3)},
          .v = {v, v.dim(3)},
          .scale = static_cast<float>(params.scale),
          .causal = params.causal != 0,
          .window = params.window};
}

AttentionProblem AttentionProblem::of(const Task& task) {
  const auto params = task.params<op::AttentionParams>();
  AttentionProblem problem = of(params, task.input(0), task.input(1), task.input(2));
  int input = 3;
  if (params.has_mask != 0) problem.set_mask(task.input_or_scalar(input++));
  if (params.has_sinks != 0) problem.sinks = task.input_or_scalar(input);
  return problem;
}

void AttentionProblem::set_mask(const Tensor& given) {
  mask = given.broadcast_to(scores_shape());
  for (int axis = 0; axis < 3; ++axis) {
    if (mask->strides[axis] == 0) mask->shape[axis] = std::min<int64_t>(mask->shape[axis], 1);
  }
}

float AttentionProblem::negligible_score() const {
  // A band could hide all of a row's other keys.
  if (!mask || causal || window > 0) return kHiddenScore;
  return lowest_score;
}

void AttentionProblem::join_extra_keys(Backend& backend) {
  const Tensor own = k.rows, &more = extra.value().k;
  k.width += more.dim(3);
  k.rows.shape.back() = k.width;
  k.rows.strides = row_major_strides(k.rows.shape);
  k.rows.buffer = backend.allocate(k.rows.nbytes());
  k.rows.data = k.rows.buffer.data();
  backend.copy(own, k.rows.view(own.shape, k.rows.strides));
  backend.copy(more, k.rows.view(more.shape, k.rows.strides, own.dim(3)));
}

void alias_attention_output(Task& task, const Tensor& result) {
  const Shape& shape = task.output().shape;
  if (shape == result.shape) return task.alias(result);
  task.alias(result.view(shape, reshape_strides(result.shape, result.strides, shape).value()));
}

}  // namespace brazen
