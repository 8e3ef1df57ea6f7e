#include "core/ops/hadamard.h"

#include <algorithm>
#include <bit>

#include "core/runtime/backend.h"
#include "cuda/kernels/dense/transform_args.h"
#include "cuda/launch/launch.h"
#include "cuda/tensors.h"

namespace brazen::cuda {
namespace {

void hadamard_kernel(Task& task) {
  const Tensor x = row_major(task.input(0), 16);
  const auto length = static_cast<uint64_t>(x.dim(-1));
  const auto scale = static_cast<float>(task.params<op::HadamardParams>().scale);
  const Tensor& out = task.allocate();
  const int bits = std::countr_zero(length);
  // Between passes, the sums stay in float32.
  const Tensor sums = bits > kBlockBits && is_half(x.dtype) ? empty(x.shape, float32) : out;
  for (int done = 0; done < std::max(bits, 1);) {
    const int most = done == 0 ? kBlockBits : kThreadBits;
    const bool is_last = done + most >= bits;
    const Tensor& target = is_last ? out : sums;
    const HadamardArgs args{done == 0 ? x.data : sums.data, target.data,        x.size(), done,
                            std::min(most, bits - done),    is_last ? scale : 1};
    if (done == 0) {
      launch(kernel("dense/hadamard.cuh", "hadamard_within", x.dtype, target.dtype),
             {ceil_div(x.size(), 1 << kBlockBits), kTransformThreads, 0, true}, args);
    } else {
      launch(kernel("dense/hadamard.cuh", "hadamard_across", target.dtype),
             {round_up(x.size(), int64_t{1} << (done + most)) >> kBlockBits, kTransformThreads},
             args);
    }
    done += most;
  }
}

const RegisterKernel kHadamard(op::kHadamard, DeviceType::gpu, hadamard_kernel);

}  // namespace
}  // namespace brazen::cuda
