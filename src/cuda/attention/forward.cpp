#include <algorithm>

#include "core/ops/fast.h"
#include "cuda/attention/attention.h"
#include "cuda/device/allocator.h"
#include "cuda/tensors.h"

namespace brazen::cuda {
namespace {

std::string_view mask_type(const AttentionShape& shape) {
  return shape.mask ? type_name(*shape.mask) : "NoMask";
}

void launch_flash_decoding(const AttentionShape& shape, const AttentionPlan& plan,
                           AttentionArgs& args) {
  const int64_t tiles = ceil_div(shape.rows, kWarpRows);
  const Dim3 grid(shape.pairs * tiles, ceil_div(shape.value_width, plan.value_width), plan.splits);
  const int64_t floats_each =
      std::min<int64_t>(shape.rows, kWarpRows) * (plan.value_width + kPartialExtra);
  const Buffer partials =
      plan.splits > 1 ? allocate(grid.x * grid.y * grid.z * floats_each * 4) : Buffer();
  if (partials) args.partials = reinterpret_cast<float*>(partials.data());
  args.section = divider_by(1);
  args.tiles = divider_by(tiles);
  args.split_keys = static_cast<int>(plan.split_keys);
  launch(kernel("attention/flash_decoding.cuh", "flash_decoding", shape.dtype, mask_type(shape),
                static_cast<int>(plan.kind), plan.key_width, plan.value_width, plan.step),
         {grid, plan.warps * kWarp, plan.shared_bytes, true}, args);
}

void launch_flash_attention(const AttentionShape& shape, const AttentionPlan& plan,
                            AttentionArgs& args) {
  Temporaries spans;
  find_mask_spans(shape, args, spans);
  const Launch blocks = tiled_launch(shape, plan, shape.rows, shape.keys, shape.value_width, args);
  launch(kernel("attention/flash_attention.cuh", "flash_attention", traits_of(shape, plan)), blocks,
         args);
}

struct AttentionKernel {
  std::optional<AttentionPlan> (*plan)(const AttentionShape&);
  void (*launch)(const AttentionShape&, const AttentionPlan&, AttentionArgs&);
};

/// The first that has a plan runs.
constexpr AttentionKernel kKernels[] = {
    {plan_flash_decoding, launch_flash_decoding},
    {plan_flash_attention, launch_flash_attention},
};

void attention_kernel(Task& task) {
  const std::optional<Tensor> out = attend(task);
  if (!out) return task.run_on_cpu("its heads are too wide for shared memory");
  task.alias(*out);
}

const RegisterKernel kAttention(op::kAttention, DeviceType::gpu, attention_kernel);

}  // namespace

std::string traits_of(const AttentionShape& shape, const AttentionPlan& plan) {
  return instance_of("AttentionTraits", shape.dtype, mask_type(shape), static_cast<int>(plan.kind),
                     plan.key_width, plan.value_width, plan.warps, plan.step, plan.stages);
}

Launch tiled_launch(const AttentionShape& shape, const AttentionPlan& plan, int64_t kept,
                    int64_t streamed, int64_t width, AttentionArgs& args) {
  const int64_t tiles = ceil_div(kept, plan.warps * kWarpRows);
  args.section = divider_by(section_pairs(shape, tiles, streamed));
  args.tiles = divider_by(tiles);
  const Dim3 grid(shape.pairs * tiles, ceil_div(width, kMaxSliceWidth));
  return {grid, plan.warps * kWarp, plan.shared_bytes, true};
}

std::optional<Tensor> attend(const Task& task) {
  const AttentionShape shape(task);
  for (const AttentionKernel& candidate : kKernels) {
    const std::optional<AttentionPlan> plan = candidate.plan(shape);
    if (!plan) continue;
    Temporaries temporaries;
    AttentionArgs args = attention_args(task, shape, temporaries);
    const Shape& q = task.input(0).shape;
    // Models next swap heads and positions and merge the heads, which this layout makes a view.
    Tensor out =
        empty_by_position({q[0], q[1], q[2], task.input(2).dim(3)}, shape.dtype, shape.value_width);
    args.out = head_tensor(out);
    candidate.launch(shape, *plan, args);
    return out;
  }
  return std::nullopt;
}

}  // namespace brazen::cuda
