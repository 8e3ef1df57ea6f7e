#include "core/ops/attention.h"

#include <algorithm>

namespace brazen {

AttentionProblem AttentionProblem::of(const Task& task) {
  const auto params = task.params<op::AttentionParams>();
  const Tensor &k = task.input(1), &v = task.input(2);
  AttentionProblem problem{.q = task.input(0),
                           .k = {k, k.dim(3)},
                           .v = {v, v.dim(3)},
                           .scale = static_cast<float>(params.scale),
                           .causal = params.causal != 0,
                           .window = params.window};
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
  // Programs hide keys by adding their dtype's lowest number. Floats near this one are 2^103 apart,
  // so no product of a query and a key makes up the difference to the next.
  constexpr float kRemote = -0x1p127F;
  // A band could hide all of a row's other keys.
  if (!mask || causal || window > 0) return kHiddenScore;
  return mask->dtype == bool_ ? std::max(kRemote, lowest_score) : kRemote;
}

void alias_attention_output(Task& task, const Tensor& result) {
  const Shape& shape = task.output().shape;
  if (shape == result.shape) return task.alias(result);
  task.alias(result.view(shape, reshape_strides(result.shape, result.strides, shape).value()));
}

}  // namespace brazen
