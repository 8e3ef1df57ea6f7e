#include "cuda/fast/attention.h"

#include <algorithm>

#include "core/ops/fast.h"
#include "cuda/tensors.h"

namespace brazen::cuda {
namespace {

void launch_decode(const AttentionShape& shape, const DecodePlan& plan, const AttentionArgs& args) {
  const int64_t row_tiles = ceil_div(shape.rows, kWarpRows);
  const Dim3 grid(shape.pairs * row_tiles, ceil_div(shape.value_width, plan.tiles.value_width),
                  plan.splits);
  const int64_t floats_each =
      std::min<int64_t>(shape.rows, kWarpRows) * (plan.tiles.value_width + kPartialExtra);
  const Tensor partials =
      plan.splits > 1 ? empty({grid.x * grid.y * grid.z * floats_each}, float32) : Tensor{};
  launch(kernel("fast/decode.cuh", "attend_few", plan.tiles.name(shape)),
         {grid, plan.warps * kWarp, plan.tiles.shared_bytes, true},
         DecodeArgs{args, partials.as<float>(), divider_by(row_tiles),
                    static_cast<int>(plan.split_keys)});
}

void launch_prefill(const AttentionShape& shape, const AttentionTiles& tiles,
                    const AttentionArgs& args) {
  const BlockOrder order =
      order_blocks(shape.pairs, ceil_div(shape.rows, tiles.warps * kWarpRows),
                   shape.keys * (shape.key_width + shape.value_width) * size_of(shape.dtype));
  launch(kernel("fast/prefill.cuh", "attend_many", tiles.name(shape)),
         {{shape.pairs * order.tiles.divisor, ceil_div(shape.value_width, tiles.value_width)},
          tiles.warps * kWarp,
          tiles.shared_bytes,
          true},
         PrefillArgs{args, order});
}

void attention_kernel(Task& task) {
  const std::optional<Tensor> out = attend(task);
  if (!out) return task.run_on_cpu();
  task.alias(*out);
}

const RegisterKernel kAttention(op::kAttention, DeviceType::gpu, attention_kernel);

}  // namespace

std::optional<Tensor> attend(const Task& task) {
  const AttentionShape shape(task);
  const std::optional<DecodePlan> decode = plan_decode(shape);
  const std::optional<AttentionTiles> prefill = decode ? std::nullopt : plan_prefill(shape);
  if (!decode && !prefill) return std::nullopt;
  AttentionInputs inputs(task, shape);
  if (prefill) inputs.find_spans();
  const Shape& q = task.input(0).shape;
  // Models next swap heads and positions and merge the heads, which this layout makes a view.
  Tensor out = empty_with_packed_rows({q[0], q[1], q[2], task.input(2).dim(3)}, shape.dtype);
  if (decode) launch_decode(shape, *decode, inputs.arguments(out));
  if (prefill) launch_prefill(shape, *prefill, inputs.arguments(out));
  return out;
}

}  // namespace brazen::cuda
