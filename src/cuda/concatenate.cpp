// A model's step joins a few small arrays, where each launch costs more than its copying.

#include <algorithm>

#include "core/ops/shape.h"
#include "core/runtime/backend.h"
#include "cuda/kernels/copy_args.h"
#include "cuda/launch/launch.h"
#include "cuda/tensors.h"

namespace brazen::cuda {
namespace {

/// A larger part is worth a launch of its own, whose accesses are wide.
constexpr int64_t kSmallElements = int64_t{1} << 15;

/// Gathers small copies, and launches them together.
class SmallCopies {
 public:
  explicit SmallCopies(Dtype dtype) : word_(word_of(dtype)) {}

  /// Gives false if this copy is not for it.
  bool add(const Tensor& source, const Tensor& destination) {
    if (!source.buffer || source.size() > kSmallElements) return false;
    CopiesArgs::Part& part = args_.parts[count_];
    part = {source.data, destination.data, source.size()};
    Strides strides[] = {source.strides, destination.strides};
    if (!make_walk(source.shape, strides, part.walk, part.steps)) return false;
    largest_ = std::max(largest_, part.count);
    if (++count_ == kMaxCopies) flush();
    return true;
  }

  void flush() {
    if (count_ == 0) return;
    launch(kernel("copy.cuh", "copies", word_),
           {.grid = {ceil_div(largest_, kCopiesThreads), count_},
            .block = kCopiesThreads,
            .overlaps = true},
           args_);
    count_ = largest_ = 0;
  }

 private:
  Dtype word_;
  CopiesArgs args_{};
  int64_t count_ = 0, largest_ = 0;
};

void concatenate_kernel(Task& task) {
  const Tensor& out = task.allocate();
  const int64_t axis = task.params<op::ConcatenateParams>().axis;
  SmallCopies small(out.dtype);
  int64_t filled = 0;
  for (int i = 0; i < task.input_count(); ++i) {
    const Tensor& in = task.input_or_scalar(i);
    if (in.size() == 0) continue;
    const Tensor part = out.view(in.shape, out.strides, filled * out.strides[axis]);
    if (!small.add(in, part)) copy(in, part);
    filled += in.shape[axis];
  }
  small.flush();
}

const RegisterKernel kConcatenate(op::kConcatenate, DeviceType::gpu, concatenate_kernel);

}  // namespace
}  // namespace brazen::cuda
