#include "core/patterns/attention_input.h"

#include <algorithm>

#include "core/runtime/views.h"
#include "cuda/attention/rope.h"
#include "cuda/kernels/attention/input_args.h"
#include "cuda/tensors.h"

namespace brazen::cuda {
namespace {

using Branch = AttentionInputPlan::Branch;

/// A branch's source through all of its views, with dense features.
Tensor rows_of(const Task& task, const Branch& branch) {
  Tensor rows = task.input(branch.source);
  for (const auto& [op, vertex] : branch.views) {
    const Params& params = task.bound().params(vertex);
    const Shape& shape = task.bound().shape(vertex);
    std::optional<Tensor> view = view_of(rows, *op, params, shape);
    rows = view ? std::move(*view) : row_major(rows).view(shape, row_major_strides(shape));
  }
  return has_aligned_rows(rows, 1) ? rows : row_major(rows);
}

void bind_norm(const Task& task, const AttentionInputPlan::Stage& norm, InputBranch& args,
               Temporaries& temporaries) {
  const auto params = task.bound().params<op::NormParams>(norm.vertex);
  const auto row = [&](int input) { return temporaries.keep(row_major(task.input(input))).data; };
  if (params.has_weight != 0) args.weight = row(norm.inputs.front());
  if (params.has_bias != 0) args.bias = row(norm.inputs.back());
  args.eps = static_cast<float>(params.eps);
  args.stages |= InputBranch::kNorm | (params.centered != 0 ? InputBranch::kCentered : 0);
}

HeadTensor bind_outputs(Task& task, const Branch& branch, const Tensor& rows) {
  if (!branch.write) return allocate_turned(task, branch.output, rows);
  const Bindings& bound = task.bound();
  const Tensor& cache = task.donate_or_copy(branch.write.inputs[0], branch.output);
  if (const int32_t slice = branch.slice.vertex; branch.slice) {
    task.alias(slice_of(cache, bound.params(slice), bound.shape(slice)), branch.slice_output);
  }
  return head_tensor(slice_of(cache, bound.params(branch.write.vertex), rows.shape));
}

InputBranch arguments_of(Task& task, const Branch& branch, Dtype dtype, Temporaries& temporaries) {
  const Tensor& rows = temporaries.keep(rows_of(task, branch));
  InputBranch args{.x = head_tensor(rows)};
  if (branch.norm) bind_norm(task, branch.norm, args, temporaries);
  if (branch.factor >= 0) {
    args.scale = static_cast<float>(task.bound().scalar(branch.factor).value_or(1));
    args.stages |= InputBranch::kScale;
  }
  if (const auto& inputs = branch.rope.inputs; branch.rope) {
    const auto params = task.bound().params<op::RopeParams>(branch.rope.vertex);
    args.angles = rope_angles(params, task.input_or_scalar(inputs[0]),
                              inputs.size() > 1 ? &task.input(inputs[1]) : nullptr, temporaries);
    args.pairs = static_cast<int>(params.dims / 2);
    if (params.traditional != 0) args.stages |= InputBranch::kTraditional;
  }
  args.out = bind_outputs(task, branch, rows);

  // A branch that only copies may have wider elements, such as the words of a quantized cache.
  const int64_t units = rows.itemsize() / size_of(dtype);
  for (HeadTensor* tensor : {&args.x, &args.out}) {
    tensor->batch_stride *= units;
    tensor->head_stride *= units;
    tensor->position_stride *= units;
  }
  args.width = static_cast<int>(rows.dim(3) * units);
  const int64_t parts = ceil_div(args.width, 2 * kWarp);
  args.parts = divider_by(parts);
  args.positions = divider_by(rows.dim(2));
  args.heads = divider_by(rows.dim(1));
  args.warps = static_cast<int>(rows.dim(0) * rows.dim(1) * rows.dim(2) * parts);
  return args;
}

void attention_input_kernel(Task& task) {
  const auto& plan = task.plan<AttentionInputPlan>();
  Temporaries temporaries;
  SmallVector<InputBranch, AttentionInputPlan::kMaxBranches> branches;
  int64_t warps = 0;
  for (const Branch& branch : plan.branches) {
    branches.push_back(arguments_of(task, branch, plan.dtype, temporaries));
    warps = std::max<int64_t>(warps, branches.back().warps);
  }
  const int64_t count = std::ssize(branches);
  launch_struct(kernel("attention/input.cuh", "attention_input", plan.dtype, count),
                {{ceil_div(warps, kInputWarps), count}, {kWarp, kInputWarps}, 0, true},
                branches.data(), count * sizeof(InputBranch));
}

const RegisterKernel kAttentionInput(op::kAttentionInput, DeviceType::gpu, attention_input_kernel);

}  // namespace
}  // namespace brazen::cuda
