#include "cuda/rowwise/norm.h"

#include "cuda/rowwise/rows.h"
#include "cuda/tensors.h"

namespace brazen::cuda {
namespace {

/// An input that is one row, or nothing.
Tensor optional_row(const Task& task, bool present, int input) {
  return present ? row_major(task.input(input), kPackBytes) : Tensor{};
}

/// The output takes the memory of the input `spent`, if it can.
const Tensor& output_over(Task& task, int spent) {
  return task.donate(spent) ? task.output() : task.allocate();
}

NormArgs norm_args(const Tensor& weight, const Tensor& bias, const op::NormParams& params,
                   const Tensor& out) {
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
  const Tensor& out = output_over(task, 0);
  normalize(task.input(0), weight, bias, params, out);
}

void norm_backward_kernel(Task& task) {
  const int last = task.input_count() - 1;
  const auto params = task.params<op::NormParams>();
  const Tensor weight = optional_row(task, params.has_weight != 0, 1);
  NormBackwardArgs args{norm_args(weight, {}, params, output_over(task, last))};
  Tensor x = task.input(0), cotangent = task.input(last);
  args.x = dense_rows(x);
  args.cotangent = dense_rows(cotangent);
  launch_norm("norm_backward", task.output(), moves_in_packs(x) && moves_in_packs(cotangent), args);
}

const RegisterKernel kNorm(op::kNorm, DeviceType::gpu, norm_kernel);
const RegisterKernel kNormBackward(op::kNormBackward, DeviceType::gpu, norm_backward_kernel);

}  // namespace

void normalize(Tensor x, const Tensor& weight, const Tensor& bias, const op::NormParams& params,
               const Tensor& out) {
  NormArgs args = norm_args(weight, bias, params, out);
  args.x = dense_rows(x);
  launch_norm("norm", out, moves_in_packs(x), args);
}

}  // namespace brazen::cuda
