// Ops whose elements follow from their positions: ranges and random bits.

#include "core/ops/random.h"
#include "core/ops/shape.h"
#include "core/runtime/backend.h"
#include "cuda/kernels/generate_args.h"
#include "cuda/launch/launch.h"
#include "cuda/tensors.h"

namespace brazen::cuda {
namespace {

Launch for_each(int64_t count) {
  return {ceil_div(count, kGenerateThreads), kGenerateThreads, 0, true};
}

void arange_kernel(Task& task) {
  const auto range = task.params<op::ArangeParams>();
  const Tensor& out = task.allocate();
  launch(kernel("generate.cuh", "arange", out.dtype), for_each(out.size()),
         ArangeArgs{out.data, out.size(), range.integral, static_cast<uint64_t>(range.start),
                    static_cast<uint64_t>(range.step), range.real_start, range.real_step});
}

void random_bits_kernel(Task& task) {
  const Tensor keys = row_major(task.input(0));
  const int64_t rows = keys.size() / 2;
  const Tensor& out = task.allocate();
  const int64_t bytes = out.nbytes() / rows, counters = ceil_div(bytes, 8);
  launch(kernel("generate.cuh", "random_bits", bytes % 4 == 0), for_each(rows * counters),
         RandomBitsArgs{keys.as<uint32_t>(), out.as<uint8_t>(), rows, bytes, divider_by(counters)});
}

const RegisterKernel kArange(op::kArange, DeviceType::gpu, arange_kernel);
const RegisterKernel kRandomBits(op::kRandomBits, DeviceType::gpu, random_bits_kernel);

}  // namespace
}  // namespace brazen::cuda
