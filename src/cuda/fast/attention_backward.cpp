#include "core/ops/fast.h"
#include "cuda/fast/attention.h"
#include "cuda/tensors.h"

namespace brazen::cuda {
namespace {

std::optional<Tensor> forward_output(const Task& task) {
  const auto params = task.params<op::AttentionParams>();
  const int input = 3 + (params.has_mask != 0) + (params.has_sinks != 0);
  if (task.input_count() <= input + 1) return attend(task);
  return with_packed_rows(task.input(input));
}

void attention_backward_kernel(Task& task) {
  const AttentionShape shape(task);
  if (shape.rows == 0) {
    for (int i = 0; i < task.output_count(); ++i) fill_with_zeros(task.allocate(i));
    return;
  }
  const std::optional<AttentionTiles> tiles = plan_backward(shape);
  const std::optional<Tensor> out = tiles ? forward_output(task) : std::nullopt;
  if (!tiles || !out) return task.run_on_cpu();
  AttentionInputs inputs(task, shape);
  inputs.find_spans();
  const Tensor cotangent = with_packed_rows(task.input(task.input_count() - 1));
  for (int i = 0; i < 3; ++i) {
    task.alias(empty_with_packed_rows(task.output(i).shape, shape.dtype), i);
  }
  const Tensor& shares = task.allocate(3);
  const Tensor statistics = empty({shares.size(), sizeof(QueryStatistics)}, uint8);
  AttentionBackwardArgs args{.attention = inputs.arguments(*out),
                             .cotangent = head_tensor(cotangent),
                             .of_q = head_tensor(task.output(0)),
                             .of_k = head_tensor(task.output(1)),
                             .of_v = head_tensor(task.output(2)),
                             .statistics = statistics.as<QueryStatistics>(),
                             .sink_shares = shares.as<float>()};

  const auto run = [&](int64_t kept, int64_t streamed, int64_t width, std::string_view name,
                       auto... options) {
    if (kept == 0) return;
    args.order =
        order_blocks(shape.pairs, ceil_div(kept, tiles->warps * kWarpRows),
                     streamed * (shape.key_width + shape.value_width) * size_of(shape.dtype));
    launch(kernel("fast/attention_backward.cuh", name, tiles->name(shape), options...),
           {{shape.pairs * args.order.tiles.divisor, ceil_div(width, kMaxSumWidth)},
            tiles->warps * kWarp,
            tiles->shared_bytes,
            true},
           args);
  };
  run(shape.rows, shape.keys, shape.key_width, "attention_backward_queries");
  const bool is_joint = tiles->key_width + tiles->value_width <= kMaxSumWidth;
  run(shape.keys, shape.rows, shape.key_width, "attention_backward_keys", true, is_joint);
  if (!is_joint)
    run(shape.keys, shape.rows, shape.value_width, "attention_backward_keys", false, true);
}

const RegisterKernel kAttentionBackward(op::kAttentionBackward, DeviceType::gpu,
                                        attention_backward_kernel);

}  // namespace
}  // namespace brazen::cuda
