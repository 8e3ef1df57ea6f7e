#include "cuda/device/collective.h"

#include "core/ops/distributed.h"
#include "cuda/device/device.h"

namespace brazen::cuda {
namespace {

void collective(Task& task) {
  const comm::Group& ranks = op::group_of(task.params());
  // Only nccl takes device memory, and only of its own GPU. Ours is the first.
  if (ranks.cuda_device() != 0) return task.run_on_cpu("its group does not take this GPU's memory");
  // `queue` lets out the launches that are held back, such as the one that packs the input.
  op::run_collective(task, [](const comm::Group& group) { return group.on_stream(queue()); });
  device(task).collectives().add(device(task).open_batch(), ranks);
}

const RegisterKernel kCollective(op::kCollective, DeviceType::gpu, collective);

}  // namespace

void QueuedCollectives::add(uint64_t batch, const comm::Group& group) {
  const std::lock_guard guard(lock_);
  by_batch_.emplace_back(batch, group);
}

void QueuedCollectives::check(uint64_t finished) {
  const std::lock_guard guard(lock_);
  for (; !by_batch_.empty() && by_batch_.front().first <= finished; by_batch_.pop_front()) {
    by_batch_.front().second.check_queued();
  }
}

}  // namespace brazen::cuda
