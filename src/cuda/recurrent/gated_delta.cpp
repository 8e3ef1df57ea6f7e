#include <algorithm>

#include "core/ops/fast.h"
#include "cuda/kernels/recurrent/args.h"
#include "cuda/reduce/lines.h"
#include "cuda/tensors.h"

namespace brazen::cuda {
namespace {

/// A warp's registers hold no longer a row of the state.
constexpr int64_t kMaxKeyWidth = 1024;

void gated_delta_kernel(Task& task) {
  const int64_t key_width = task.output(1).dim(3);
  if (key_width > kMaxKeyWidth) return task.run_on_cpu("its keys are too wide");
  const auto dense = [&](int input) { return row_major(task.input_or_scalar(input), kPackBytes); };
  const Tensor q = dense(0), k = dense(1), v = dense(2), gamma = dense(3), beta = dense(4);
  const Tensor& given_mask = task.input_or_scalar(6);
  const bool is_unmasked = !given_mask.buffer && *given_mask.data != std::byte{0};
  const Tensor mask = is_unmasked ? Tensor{} : converted(given_mask, float32);
  task.allocate(0);
  if (!has_aligned_rows(task.input_or_scalar(5), kPackBytes) || !task.donate(5, 1))
    task.allocate(1);
  const Tensor state = dense(5);

  // Few lanes to a row mean few shuffles, which are most of a step's latency.
  const int64_t lanes = key_width <= 128 ? 8 : kWarp, width = key_width % 4 == 0 ? 4 : 1;
  const int64_t packs = std::max<int64_t>(1, ceil_div(key_width, lanes * width));
  const int64_t row_tiles = ceil_div(v.dim(3), kDeltaThreads / lanes);
  const GatedDeltaArgs args{.q = q.as<float>(),
                            .k = k.as<float>(),
                            .v = v.as<float>(),
                            .gamma = gamma.as<float>(),
                            .beta = beta.as<float>(),
                            .state = state.as<float>(),
                            .mask = mask.as<float>(),
                            .out = task.output(0).as<float>(),
                            .last_state = task.output(1).as<float>(),
                            .steps = v.dim(1),
                            .key_heads = k.dim(2),
                            .key_width = key_width,
                            .width = v.dim(3),
                            .row_tiles = divider_by(row_tiles),
                            .heads = divider_by(v.dim(2)),
                            .group = divider_by(v.dim(2) / k.dim(2))};
  launch(kernel("recurrent/gated_delta.cuh", "gated_delta", lanes, packs, width, gamma.dim(3) != 1),
         {v.dim(0) * v.dim(2) * row_tiles, kDeltaThreads, 0, true}, args);
}

const RegisterKernel kGatedDelta(op::kGatedDelta, DeviceType::gpu, gated_delta_kernel);

}  // namespace
}  // namespace brazen::cuda
