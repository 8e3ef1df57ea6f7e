#include "core/patterns/attention_input.h"

#include <algorithm>
#include <bit>

#include "core/ops/paged.h"
#include "core/runtime/views.h"
#include "cuda/attention/rope.h"
#include "cuda/attention/write_pages.h"
#include "cuda/kernels/attention/input_args.h"
#include "cuda/tensors.h"

namespace brazen::cuda {
namespace {

using Branch = AttentionInputPlan::Branch;
using Branches = SmallVector<InputBranch, AttentionInputPlan::kMaxBranches>;

bool quantizes(const Branch& branch) { return branch.pools.size() > 1; }

/// A branch's source through all of its views, with dense features.
Tensor rows_of(const Task& task, const Branch& branch) {
  Tensor rows = task.input(branch.source);
  for (const auto& [op, vertex] : branch.views) {
    const Params& params = task.bound().params(vertex);
    const Shape& shape = task.bound().shape(vertex);
    std::optional<Tensor> view = view_of(rows, *op, params, shape);
    rows = view ? std::move(*view) : row_major(rows).view(shape, row_major_strides(shape));
  }
  if (rows.ndim() == 3) {
    rows = rows.view({rows.dim(0), rows.dim(1), 1, rows.dim(2)},
                     {rows.stride(0), rows.stride(1), 0, rows.stride(2)});
  }
  const int64_t alignment = quantizes(branch) ? kPackBytes : 1;
  return has_aligned_rows(rows, alignment) ? rows : row_major(rows, alignment);
}

void bind_norm(const Task& task, const AttentionInputPlan::Stage& norm, InputBranch& args,
               Temporaries& temporaries) {
  const auto params = task.bound().params<op::NormParams>(norm.vertex);
  const auto row = [&](int input) {
    return temporaries.keep(row_major(task.input(input), kPackBytes)).data;
  };
  if (params.has_weight != 0) args.weight = row(norm.inputs.front());
  if (params.has_bias != 0) args.bias = row(norm.inputs.back());
  args.eps = static_cast<float>(params.eps);
  args.stages |= InputBranch::kNorm | (params.centered != 0 ? InputBranch::kCentered : 0);
}

HeadTensor bind_pools(Task& task, const Branch& branch, InputBranch& args,
                      Temporaries& temporaries) {
  const auto donated = [&](int part) -> const Tensor& {
    return donate_pool(task, branch.pools[part].input, branch.pools[part].output);
  };
  const Tensor& pool = donated(0);
  args.slots = slots_in(pool, task.input(branch.slots), temporaries);
  if (quantizes(branch)) {
    const Tensor& scales = donated(1);
    args.groups = {head_tensor(scales), head_tensor(donated(2))};
    args.group_size = static_cast<int>(pool.dim(3) * pool.itemsize() / scales.dim(3));
  }
  return head_tensor(pool);
}

HeadTensor bind_outputs(Task& task, const Branch& branch, const Tensor& rows) {
  if (branch.is_by_token) {
    const Tensor& out = task.allocate(branch.output);
    const int64_t token = out.dim(1) * out.dim(2);
    return {out.data, rows.dim(2) * token, out.dim(2), token};
  }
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
  args.out = branch.pools.empty() ? bind_outputs(task, branch, rows)
                                  : bind_pools(task, branch, args, temporaries);

  // A branch that only copies may have wider elements, such as the words of a quantized cache.
  const int64_t units = rows.itemsize() / size_of(dtype);
  for (HeadTensor* tensor : {&args.x, &args.out}) {
    tensor->batch_stride *= units;
    tensor->head_stride *= units;
    tensor->position_stride *= units;
  }
  args.width = static_cast<int>(rows.dim(3) * units);
  args.positions = divider_by(rows.dim(2));
  args.heads = divider_by(rows.dim(1));
  args.jobs = static_cast<int>(rows.dim(0) * rows.dim(1) * rows.dim(2));
  return args;
}

bool needs_packs(const InputBranch& branch) {
  return branch.group_size > 0 ||
         int64_t{branch.jobs} * branch.width > AttentionInputPlan::kFewElements;
}

bool allows_packs(const InputBranch& branch, Dtype dtype) {
  const auto is_aligned = [&](const HeadTensor& rows) {
    const int64_t strides = rows.batch_stride | rows.head_stride | rows.position_stride;
    return (reinterpret_cast<intptr_t>(rows.data) | strides * size_of(dtype)) % kPackBytes == 0;
  };
  return branch.group_size > 0 ||
         (AttentionInputPlan::is_in_packs(branch.width, int64_t{2} * branch.pairs) &&
          is_aligned(branch.x) && is_aligned(branch.out));
}

/// A job takes `lanes` of a block's threads.
void launch_jobs(std::string_view header, std::string_view name, Dtype dtype,
                 const Branches& branches, int64_t lanes) {
  if (branches.empty()) return;
  const int64_t count = std::ssize(branches), each = int64_t{kInputWarps} * kWarp / lanes;
  const int64_t jobs = std::ranges::max_element(branches, {}, &InputBranch::jobs)->jobs;
  launch_struct(kernel(header, name, dtype, count),
                {{ceil_div(jobs, each), count}, {lanes, each}, 0, true}, branches.data(),
                count * sizeof(InputBranch));
}

// These are given branches whose jobs are their rows.

void launch_pairs(Branches& branches, Dtype dtype) {
  for (InputBranch& branch : branches) {
    const int parts = static_cast<int>(ceil_div(branch.width, 2 * kWarp));
    branch.parts = divider_by(parts);
    branch.jobs *= parts;
  }
  launch_jobs("attention/input.cuh", "attention_input", dtype, branches, kWarp);
}

void launch_packs(Branches& branches, Dtype dtype) {
  int64_t lanes = 1, rows = 0;
  for (const InputBranch& branch : branches) {
    lanes = std::max<int64_t>(lanes, std::bit_ceil<unsigned>(branch.width / kInputPack));
    rows += branch.jobs;
  }
  for (InputBranch& branch : branches) {
    auto each = static_cast<int>(heads_for_a_thread(rows * lanes));
    while (branch.heads.divisor % each != 0) --each;
    branch.heads = divider_by(branch.heads.divisor / each);
    branch.heads_each = each;
    branch.jobs /= each;
  }
  launch_jobs("attention/input_packs.cuh", "attention_input_packs", dtype, branches, lanes);
}

void attention_input_kernel(Task& task) {
  const auto& plan = task.plan<AttentionInputPlan>();
  Temporaries temporaries;
  Branches all, in_pairs, in_packs;
  for (const Branch& branch : plan.branches)
    all.push_back(arguments_of(task, branch, plan.dtype, temporaries));
  const bool wants_packs = std::ranges::any_of(all, needs_packs);
  for (const InputBranch& branch : all)
    (wants_packs && allows_packs(branch, plan.dtype) ? in_packs : in_pairs).push_back(branch);
  launch_pairs(in_pairs, plan.dtype);
  launch_packs(in_packs, plan.dtype);
}

const RegisterKernel kAttentionInput(op::kAttentionInput, DeviceType::gpu, attention_input_kernel);

}  // namespace
}  // namespace brazen::cuda
