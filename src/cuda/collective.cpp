#include "brazen/comm.h"
#include "core/backend.h"
#include "core/ops/distributed.h"
#include "cuda/gpu.h"

namespace brazen::cuda {
namespace {

void collective(Task& task) {
  // Only nccl takes device memory, and only of its own GPU. Ours is the first.
  if (op::group_of(task.params()).cuda_device() != 0) return task.run_on_cpu();
  // `queue` lets out the launches that are held back, such as the one that packs the input.
  op::run_collective(task, [](const comm::Group& group) { return group.on_stream(queue()); });
}

const RegisterKernel kCollective(op::kCollective, DeviceType::gpu, collective);

}  // namespace
}  // namespace brazen::cuda
