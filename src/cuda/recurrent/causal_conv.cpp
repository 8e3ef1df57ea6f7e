#include <algorithm>

#include "cuda/recurrent/recurrence.h"
#include "cuda/reduce/lines.h"
#include "cuda/tensors.h"

namespace brazen::cuda {
namespace {

/// A thread keeps its weights and inputs in registers.
constexpr int64_t kMaxTaps = 64, kMaxPackedTaps = 8, kRunSteps = 8;

void causal_conv_kernel(Task& task) {
  const int64_t taps = task.output(1).dim(1) + 1;
  if (taps > kMaxTaps) return task.run_on_cpu("it has too many taps");
  const auto params = task.params<op::CausalConvParams>();
  const Tensor& out = task.allocate(0);
  const int64_t steps = out.dim(1), widest = steps <= 1 ? 4 : pack_length(out.itemsize());
  const int64_t pack = out.dim(2) % widest == 0 && taps <= kMaxPackedTaps ? widest : 1;
  const int64_t run = steps <= 1 ? 1 : std::max(kRunSteps, taps - 1);
  const int64_t runs = std::max<int64_t>(ceil_div(steps, run), 1);

  const Tensor x = with_aligned_rows(task.input(0), pack);
  const Tensor weight = row_major(task.input(1), pack * out.itemsize());
  int next = 3;
  const Tensor bias = params.has_bias != 0 ? with_aligned_rows(task.input(next++), pack) : Tensor{};
  const Sequence mask = params.has_mask != 0 ? sequence_of(task.input(next++)) : Sequence{};
  const Tensor lengths = params.has_lengths != 0 ? row_major(task.input(next)) : Tensor{};
  const Tensor state = carry_state(task, 2, 1);
  const CausalConvArgs args{.x = sequence_of(x),
                            .mask = mask,
                            .weight = weight.data,
                            .bias = bias.data,
                            .first_state = state.data,
                            .lengths = lengths.as<int32_t>(),
                            .out = out.data,
                            .last_state = task.output(1).data,
                            .steps = steps,
                            .batches = out.dim(0),
                            .channels = divider_by(out.dim(2)),
                            .runs = divider_by(runs)};
  const int64_t threads = args.batches * runs * out.dim(2) / pack;
  launch(kernel("recurrent/causal_conv.cuh", "causal_conv", out.dtype, taps, pack, run,
                params.silu != 0),
         {ceil_div(threads, kCausalConvThreads), kCausalConvThreads, 0, true}, args);
}

const RegisterKernel kCausalConv(op::kCausalConv, DeviceType::gpu, causal_conv_kernel);

}  // namespace
}  // namespace brazen::cuda
