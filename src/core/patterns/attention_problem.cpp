// Turns the inputs of a fused step into the four axes that attention's kernels take.

#include "core/ops/quantized.h"
#include "core/patterns/attention.h"
#include "core/runtime/backend.h"
#include "core/runtime/views.h"

namespace brazen {
namespace {

Shape padded_to(const Shape& shape, size_t axes) {
  return join(Shape(axes - shape.size(), 1), shape);
}

/// A view if there can be one, and otherwise a copy.
Tensor reshaped(const Tensor& tensor, const Shape& shape, Backend& backend) {
  if (auto strides = reshape_strides(tensor.shape, tensor.strides, shape)) {
    return tensor.view(shape, *std::move(strides));
  }
  Buffer buffer = backend.allocate(tensor.nbytes());
  const Tensor copy{tensor.dtype, tensor.shape, row_major_strides(tensor.shape), buffer.data(),
                    buffer};
  backend.copy(tensor, copy);
  return copy.view(shape, row_major_strides(shape));
}

Tensor transposed(Tensor tensor) {
  const size_t last = tensor.shape.size() - 1;
  std::swap(tensor.shape[last - 1], tensor.shape[last]);
  std::swap(tensor.strides[last - 1], tensor.strides[last]);
  return tensor;
}

Tensor with_heads(const Tensor& tensor, int64_t batch, int64_t heads) {
  return tensor.broadcast_to({batch, heads, tensor.dim(-2), tensor.dim(-1)});
}

Tensor viewed(const Task& task, const AttentionMatch::Operand& operand) {
  Tensor tensor = task.input(operand.input);
  for (size_t i = operand.views.size(); i-- > 0;) {
    const auto [op, vertex] = operand.views[i];
    const Shape& shape = task.bound().shape(vertex);
    std::optional<Tensor> view = view_of(tensor, *op, task.bound().params(vertex), shape);
    tensor = view ? *std::move(view) : reshaped(tensor, shape, task.backend());
  }
  return tensor;
}

void set_mask(const Task& task, const AttentionMatch& match, const Tensor& mask,
              AttentionProblem& problem) {
  problem.set_mask(mask);
  if (!match.fill) return;
  problem.fill = static_cast<float>(task.bound().scalar(match.fill.vertex).value());
  if (task.bound().dtype(match.fill.vertex) == float16) problem.lowest_score = -65504;
}

AttentionProblem written_problem(const Task& task, const AttentionMatch& match) {
  const Bindings& bound = task.bound();
  const Shape& given = task.output().shape;
  const bool has_groups = given.size() == 5;
  const Shape out = padded_to(given, has_groups ? 5 : 4);
  const int64_t batch = out[0], heads = has_groups ? out[1] * out[2] : out[1];
  const AttentionMatch::Sizes sizes = match.sizes(bound);
  const int64_t key_heads = heads / (sizes.rows / out[out.size() - 2]);

  const auto by_query_head = [&](const Tensor& tensor) {
    if (!has_groups) return tensor;
    Shape own = padded_to(tensor.shape, 5);
    if (own[1] * own[2] > 1) own = {own[0], out[1], out[2], own[3], own[4]};
    return reshaped(tensor.broadcast_to(own), {own[0], own[1] * own[2], own[3], own[4]},
                    task.backend());
  };
  const auto by_key_head = [&](const AttentionMatch::Operand& operand) {
    Tensor tensor = viewed(task, operand);
    if (has_groups && tensor.ndim() > 2) {
      tensor.shape.erase(tensor.shape.end() - 3);
      tensor.strides.erase(tensor.strides.end() - 3);
    }
    return with_heads(tensor, batch, key_heads);
  };
  const auto stored = [&](const AttentionMatch::Rows& rows, int64_t width) {
    if (!rows.is_packed) return KeyValues{by_key_head(rows.parts[0]), width};
    return KeyValues{by_key_head(rows.parts[0]), width,
                     bound.params<op::QuantizedMatmulParams>(rows.product).format,
                     by_key_head(rows.parts[1]), by_key_head(rows.parts[2])};
  };

  AttentionProblem problem{
      .q = with_heads(by_query_head(viewed(task, match.q)), batch, heads),
      .k = stored(match.k, sizes.key_width),
      .v = stored(match.v, sizes.value_width),
      .scale = static_cast<float>(AttentionMatch::value_of(match.scale, bound)),
      .empty_output = std::numeric_limits<float>::quiet_NaN()};
  if (!match.k.is_packed) problem.k.rows = transposed(std::move(problem.k.rows));
  if (match.has_tanh) problem.cap = AttentionMatch::value_of(match.cap, bound);
  if (match.mask)
    set_mask(task, match, by_query_head(task.input_or_scalar(match.mask.input)), problem);
  return problem;
}

AttentionProblem extended_problem(const Task& task, const AttentionMatch& match) {
  AttentionProblem problem =
      AttentionProblem::of(task.params<op::AttentionParams>(), task.input(match.op_q.input),
                           task.input(match.op_k.input), task.input(match.op_v.input));
  if (match.mask) set_mask(task, match, task.input_or_scalar(match.mask.input), problem);
  if (match.op_sinks) problem.sinks = task.input_or_scalar(match.op_sinks.input);
  if (match.q) {
    const int64_t batch = problem.q.dim(0);
    problem.extra = {
        with_heads(viewed(task, match.q), batch, problem.q.dim(1)),
        with_heads(transposed(viewed(task, match.k.parts[0])), batch, problem.k.rows.dim(1)),
        static_cast<float>(AttentionMatch::value_of(match.scale, task.bound()))};
  }
  return problem;
}

}  // namespace

AttentionMatch::Sizes AttentionMatch::sizes(const Bindings& bound) const {
  const Shape& out = bound.shape(root);
  const int64_t written = q ? q.shape(bound).back() : 0;
  if (extends_op) {
    const Shape& keys = bound.shape(op_k.vertex);
    return {keys[3] + written, out[3], out[1] / keys[1] * out[2]};
  }
  const auto is_shared = [&](const Rows& rows) {
    const Shape& shape = rows.parts[0].shape(bound);
    return shape.size() < 3 || shape[shape.size() - 3] == 1;
  };
  const int64_t group = out.size() > 2 && is_shared(k) && is_shared(v) ? out[out.size() - 3] : 1;
  return {written, out.back(), group * out[out.size() - 2]};
}

double AttentionMatch::value_of(const Factors& factors, const Bindings& bound) {
  double product = 1;
  for (const auto& [scalar, divides] : factors) {
    const double value =
        bound.scalar(scalar.vertex).value_or(std::numeric_limits<double>::quiet_NaN());
    product = divides ? product / value : product * value;
  }
  return product;
}

AttentionProblem fused_attention_problem(const Task& task) {
  const auto& match = task.plan<AttentionMatch>();
  return match.extends_op ? extended_problem(task, match) : written_problem(task, match);
}

}  // namespace brazen
