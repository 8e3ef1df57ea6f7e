#include "core/ops/fast.h"
#include "cuda/device/faults.h"
#include "cuda/rowwise/rows.h"
#include "cuda/tensors.h"

namespace brazen::cuda {
namespace {

[[noreturn]] void throw_bad_target() {
  fail<std::out_of_range>("cross_entropy", "A target is out of range for the logits' classes.");
}

/// The backward pass, if there is a cotangent.
void launch_over_logits(const Task& task, const float* cotangent) {
  constexpr int64_t kPacksEach = 8;
  Tensor logits = task.input(0);
  Temporaries temporaries;
  const CrossEntropyArgs args{.logits = dense_rows(logits),
                              .out = task.output().data,
                              .cotangent = cotangent,
                              .targets = integers_of(task.input_or_scalar(1), temporaries),
                              .ignored = op::kIgnoredTarget,
                              .fault = fault_flag(throw_bad_target)};
  const int64_t packs = ceil_div(args.logits.length, pack_length(logits.itemsize()));
  launch(kernel("rowwise/cross_entropy.cuh", "cross_entropy", logits.dtype, cotangent != nullptr),
         launch_for_rows(args.logits.count, packs, kPacksEach), args);
}

void cross_entropy_kernel(Task& task) {
  task.allocate();
  launch_over_logits(task, nullptr);
}

void cross_entropy_backward_kernel(Task& task) {
  const Tensor cotangent = row_major(task.input_or_scalar(2));
  // The logits are the largest array of a training step.
  if (!task.donate(0)) task.allocate();
  launch_over_logits(task, cotangent.as<float>());
}

const RegisterKernel kCrossEntropy(op::kCrossEntropy, DeviceType::gpu, cross_entropy_kernel);
const RegisterKernel kCrossEntropyBackward(op::kCrossEntropyBackward, DeviceType::gpu,
                                           cross_entropy_backward_kernel);

}  // namespace
}  // namespace brazen::cuda
