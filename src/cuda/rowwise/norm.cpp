#include "core/ops/fast.h"
#include "cuda/rowwise/rows.h"
#include "cuda/tensors.h"

namespace brazen::cuda {
namespace {

/// An input that is one row, or nothing.
Tensor optional_row(const Task& task, bool present, int input) {
  return present ? row_major(task.input(input), kPackBytes) : Tensor{};
}

/// The output takes the memory of the input `spent`, if it can.
NormArgs norm_args(Task& task, int spent, const Tensor& weight, const Tensor& bias) {
  const auto params = task.params<op::NormParams>();
  const Tensor& out = task.donate(spent) ? task.output() : task.allocate();
  return {.weight = weight.data,
          .bias = bias.data,
          .out = out.data,
          .eps = static_cast<float>(params.eps),
          .centered = params.centered != 0};
}

bool moves_in_packs(const Tensor& rows) {
  return rows.dim(-1) * rows.itemsize() % kPackBytes == 0 && has_aligned_rows(rows, kPackBytes);
}

template <class Args>
void launch_norm(std::string_view name, const Tensor& out, bool in_packs, const Args& args) {
  const int64_t pack = in_packs && moves_in_packs(out) ? kPackBytes / out.itemsize() : 1;
  launch(kernel("rowwise/norm.cuh", name, out.dtype, pack),
         launch_for_rows(args.x.count, args.x.length / pack, kHeldPacks), args);
}

void norm_kernel(Task& task) {
  const auto params = task.params<op::NormParams>();
  const Tensor weight = optional_row(task, params.has_weight != 0, 1);
  const Tensor bias = optional_row(task, params.has_bias != 0, task.input_count() - 1);
  NormArgs args = norm_args(task, 0, weight, bias);
  Tensor x = task.input(0);
  args.x = dense_rows(x);
  launch_norm("norm", task.output(), moves_in_packs(x), args);
}

void norm_backward_kernel(Task& task) {
  const int last = task.input_count() - 1;
  const Tensor weight = optional_row(task, task.params<op::NormParams>().has_weight != 0, 1);
  NormBackwardArgs args{norm_args(task, last, weight, {})};
  Tensor x = task.input(0), cotangent = task.input(last);
  args.x = dense_rows(x);
  args.cotangent = dense_rows(cotangent);
  launch_norm("norm_backward", task.output(), moves_in_packs(x) && moves_in_packs(cotangent), args);
}

const RegisterKernel kNorm(op::kNorm, DeviceType::gpu, norm_kernel);
const RegisterKernel kNormBackward(op::kNormBackward, DeviceType::gpu, norm_backward_kernel);

}  // namespace
}  // namespace brazen::cuda
