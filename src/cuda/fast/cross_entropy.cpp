#include "core/ops/fast.h"
#include "cuda/device/faults.h"
#include "cuda/fast/rows.h"
#include "cuda/tensors.h"

namespace brazen::cuda {
namespace {

[[noreturn]] void throw_bad_target() {
  fail<std::out_of_range>("cross_entropy", "A target is out of range for the logits' classes.");
}

void launch_over_logits(std::string_view name, const Task& task, const float* cotangent) {
  constexpr int64_t kPacksEach = 8;
  Tensor logits = task.input(0), targets = task.input_or_scalar(1);
  const int64_t rows = targets.size(), classes = logits.dim(-1);
  const CrossEntropyArgs args{task.output().data,
                              cotangent,
                              rows,
                              classes,
                              op::kIgnoredTarget,
                              integers_of(targets),
                              rows_of(logits),
                              fault_flag(throw_bad_target)};
  launch(kernel("fast/cross_entropy.cuh", name, logits.dtype),
         launch_for_rows(rows, ceil_div(classes * logits.itemsize(), kPackBytes), kPacksEach),
         args);
}

void cross_entropy_kernel(Task& task) {
  task.allocate();
  launch_over_logits("cross_entropy", task, nullptr);
}

void cross_entropy_backward_kernel(Task& task) {
  const Tensor cotangent = row_major(task.input_or_scalar(2));
  // The logits are the largest array of a training step.
  if (!task.donate(0)) task.allocate();
  launch_over_logits("cross_entropy_backward", task, cotangent.as<float>());
}

const RegisterKernel kCrossEntropy(op::kCrossEntropy, DeviceType::gpu, cross_entropy_kernel);
const RegisterKernel kCrossEntropyBackward(op::kCrossEntropyBackward, DeviceType::gpu,
                                           cross_entropy_backward_kernel);

}  // namespace
}  // namespace brazen::cuda
