#include "cpu/dense/hadamard.h"

#include "core/ops/hadamard.h"
#include "core/runtime/backend.h"
#include "cpu/copy.h"
#include "cpu/pool.h"
#include "cpu/workspace.h"

namespace brazen::cpu {
namespace {

void hadamard_kernel(Task& task) {
  const Tensor x = row_major(task.input(0));
  const int64_t length = x.dim(-1);
  const auto scale = static_cast<float>(task.params<op::HadamardParams>().scale);
  const Tensor& out = task.allocate();
  parallel_for(x.size() / length, grain_for(length), [&](int64_t begin, int64_t end) {
    Workspace work(length);
    for (int64_t row = begin; row < end; ++row) {
      const int64_t at = row * length * x.itemsize();
      hadamard_kernels().transform(x.dtype, x.data + at, out.data + at, length, scale, work.data());
    }
  });
}

const RegisterKernel kHadamard(op::kHadamard, DeviceType::cpu, hadamard_kernel);

}  // namespace
}  // namespace brazen::cpu
