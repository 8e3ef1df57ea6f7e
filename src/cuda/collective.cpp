#include "brazen/comm.h"
#include "core/backend.h"
#include "core/ops/distributed.h"
#include "cuda/gpu.h"

namespace brazen::cuda {
namespace {

void collective(Task& task) {
  const comm::Group& group = op::group_of(task.params());
  // Only nccl takes device memory, and only of its own GPU. Ours is the first.
  if (group.cuda_device() != 0) return task.run_on_cpu();
  op::run_collective(task, group.on_stream(queue()));
}

const RegisterKernel kCollective(op::kCollective, DeviceType::gpu, collective);

}  // namespace
}  // namespace brazen::cuda
