#include "cuda/attention/attention.h"
#include "cuda/tensors.h"

namespace brazen::cuda {
namespace {

std::optional<Tensor> forward_output(const Task& task, const AttentionProblem& problem) {
  const int input = 3 + int{problem.mask.has_value()} + int{problem.sinks.has_value()};
  return task.input_count() > input + 1 ? task.input(input) : attend(problem);
}

void attention_backward_kernel(Task& task) {
  const auto problem = AttentionProblem::of(task);
  const AttentionShape shape(problem);
  if (shape.rows == 0) {
    for (int i = 0; i < task.output_count(); ++i) fill_with_zeros(task.allocate(i));
    return;
  }
  const std::optional<AttentionPlan> plan = plan_flash_backward(shape);
  const std::optional<Tensor> out = plan ? forward_output(task, problem) : std::nullopt;
  if (!plan || !out) return task.run_on_cpu("its heads are too wide for shared memory");
  Temporaries temporaries;
  AttentionBackwardArgs args{attention_args(problem, shape, temporaries)};
  bind_plain_rows(problem, args, temporaries);
  find_mask_spans(problem, shape, args, temporaries);
  args.out = with_packed_rows(*out, temporaries);
  args.d_out = with_packed_rows(task.input(task.input_count() - 1), temporaries);
  const auto cotangent = [&](int i, int64_t width) {
    task.alias(empty_by_position(task.output(i).shape, shape.dtype, width), i);
    return head_tensor(task.output(i));
  };
  args.d_q = cotangent(0, shape.key_width);
  args.d_k = cotangent(1, shape.key_width);
  args.d_v = cotangent(2, shape.value_width);
  args.d_sinks = task.allocate(3).as<float>();
  const Tensor statistics = empty({task.output(3).size(), sizeof(QueryStatistics)}, uint8);
  args.statistics = statistics.as<QueryStatistics>();

  const auto run = [&](int64_t kept, int64_t streamed, int64_t width, std::string_view name,
                       auto... options) {
    if (kept == 0) return;
    const Launch blocks = tiled_launch(shape, *plan, kept, streamed, width, args);
    launch(kernel("attention/flash_backward.cuh", name, traits_of(shape, *plan), options...),
           blocks, args);
  };
  run(shape.rows, shape.keys, shape.key_width, "flash_backward_dq");
  const bool is_joint = plan->key_width + plan->value_width <= kMaxSliceWidth;
  run(shape.keys, shape.rows, shape.key_width, "flash_backward_dkdv", true, is_joint);
  if (!is_joint) run(shape.keys, shape.rows, shape.value_width, "flash_backward_dkdv", false, true);
}

const RegisterKernel kAttentionBackward(op::kAttentionBackward, DeviceType::gpu,
                                        attention_backward_kernel);

}  // namespace
}  // namespace brazen::cuda
