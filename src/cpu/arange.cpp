#include "core/ops/shape.h"
#include "core/runtime/backend.h"
#include "cpu/pool.h"

namespace brazen::cpu {
namespace {

void arange_kernel(Task& task) {
  const auto range = task.params<op::ArangeParams>();
  const Tensor& out = task.allocate();
  visit_dtype(out.dtype, [&]<class T>() {
    T* values = out.as<T>();
    // Each element is computed afresh, since a running sum drifts, and in a half type stalls.
    parallel_for(out.size(), kGrain, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const uint64_t wrapped = range.start + static_cast<uint64_t>(i) * range.step;
        values[i] = range.integral != 0
                        ? convert<T>(static_cast<int64_t>(wrapped))
                        : convert<T>(range.real_start + static_cast<double>(i) * range.real_step);
      }
    });
  });
}

const RegisterKernel kArange(op::kArange, DeviceType::cpu, arange_kernel);

}  // namespace
}  // namespace brazen::cpu
