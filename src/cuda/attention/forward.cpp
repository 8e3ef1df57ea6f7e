#include <algorithm>

#include "core/patterns/attention.h"
#include "cuda/attention/attention.h"
#include "cuda/device/allocator.h"
#include "cuda/tensors.h"

namespace brazen::cuda {
namespace {

std::string_view mask_type(const AttentionShape& shape) {
  return shape.mask ? type_name(*shape.mask) : "NoMask";
}

void launch_flash_decoding(const AttentionProblem& problem, const AttentionShape& shape,
                           const AttentionPlan& plan, AttentionArgs& args) {
  Temporaries temporaries;
  const std::string cache = bind_cache(problem, shape, args, temporaries);
  if (problem.mask && repays_mask_spans(shape, problem.mask->dim(0) > 1)) {
    find_mask_spans(problem, shape, args, temporaries);
  }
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
  launch(kernel(problem.k.format ? "attention/packed_decoding.cuh" : "attention/flash_decoding.cuh",
                "flash_decoding", shape.dtype, mask_type(shape), static_cast<int>(plan.kind),
                plan.key_width, plan.value_width, plan.step, shape.score_options, cache),
         {grid, plan.warps * kWarp, plan.shared_bytes, true}, args);
}

void launch_flash_attention(const AttentionProblem& problem, const AttentionShape& shape,
                            const AttentionPlan& plan, AttentionArgs& args) {
  // Every tile of rows reads the keys again, so packed ones are decoded once, beforehand.
  Temporaries temporaries;
  bind_plain_rows(problem, args, temporaries);
  find_mask_spans(problem, shape, args, temporaries);
  Launch blocks = tiled_launch(shape, plan, shape.rows, shape.keys, shape.value_width, args);
  blocks.grid.z = plan.splits;
  if (plan.splits > 1) {
    const Shape partials{blocks.grid.x * blocks.grid.y * plan.splits, plan.warps * kWarpRows,
                         plan.value_width + kLaneSoftmaxes};
    args.partials = temporaries.keep(empty(partials, float32)).as<float>();
  }
  launch(kernel("attention/flash_attention.cuh", "flash_attention", traits_of(shape, plan),
                plan.splits > 1),
         blocks, args);
}

struct AttentionKernel {
  std::optional<AttentionPlan> (*plan)(const AttentionShape&);
  void (*launch)(const AttentionProblem&, const AttentionShape&, const AttentionPlan&,
                 AttentionArgs&);
};

/// The first that has a plan runs.
constexpr AttentionKernel kKernels[] = {
    {plan_flash_decoding, launch_flash_decoding},
    {plan_flash_attention, launch_flash_attention},
};

template <AttentionProblem (*kProblemOf)(const Task&)>
void attention_kernel(Task& task) {
  AttentionProblem problem = kProblemOf(task);
  if (problem.extra) join_extra_features(problem, task.backend());
  const std::optional<Tensor> out = attend(problem);
  if (!out) return task.run_on_cpu("its heads are too wide for shared memory");
  alias_attention_output(task, *out);
}

bool supports_fused(const Step& step, const Bindings& bound) {
  const auto& match = static_cast<const AttentionMatch&>(*step.plan);
  const Dtype dtype = bound.dtype(match.root);
  if (match.extends_op && !match.q) return false;  // The kernels take one dtype.
  const auto [key_width, value_width, rows] = match.sizes(bound);
  // Without tensor cores, cuBLAS multiplies wide heads by many queries faster than these kernels.
  const bool is_faster = match.extends_op || warp_kind(dtype) != kSimt || rows <= kWarpRows ||
                         key_width + value_width <= 128;
  return is_faster && fits_shared_memory(dtype, key_width, value_width);
}

const RegisterSupport kSupport(op::kFusedAttention, DeviceType::gpu, supports_fused);
const RegisterKernel kFused(op::kFusedAttention, DeviceType::gpu,
                            attention_kernel<fused_attention_problem>);
const RegisterKernel kAttention(op::kAttention, DeviceType::gpu,
                                attention_kernel<AttentionProblem::of>);

}  // namespace

std::string traits_of(const AttentionShape& shape, const AttentionPlan& plan) {
  return instance_of("AttentionTraits", shape.dtype, mask_type(shape), static_cast<int>(plan.kind),
                     plan.key_width, plan.value_width, plan.warps, plan.step, plan.stages,
                     shape.score_options);
}

Launch tiled_launch(const AttentionShape& shape, const AttentionPlan& plan, int64_t kept,
                    int64_t streamed, int64_t width, AttentionArgs& args) {
  const int64_t tiles = ceil_div(kept, plan.warps * kWarpRows);
  args.section = divider_by(section_pairs(shape, tiles, streamed));
  args.tiles = divider_by(tiles);
  const Dim3 grid(shape.pairs * tiles, ceil_div(width, kMaxSliceWidth));
  return {grid, plan.warps * kWarp, plan.shared_bytes, true};
}

std::optional<Tensor> attend(const AttentionProblem& problem) {
  const AttentionShape shape(problem);
  for (const AttentionKernel& candidate : kKernels) {
    const std::optional<AttentionPlan> plan = candidate.plan(shape);
    if (!plan) continue;
    Temporaries temporaries;
    AttentionArgs args = attention_args(problem, shape, temporaries);
    const Shape& q = problem.q.shape;
    // Models next swap heads and positions and merge the heads, which this layout makes a view.
    Tensor out =
        empty_by_position({q[0], q[1], q[2], problem.v.width}, shape.dtype, shape.value_width);
    args.out = head_tensor(out);
    candidate.launch(problem, shape, *plan, args);
    return out;
  }
  return std::nullopt;
}

}  // namespace brazen::cuda
