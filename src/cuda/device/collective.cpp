#include "cuda/device/collective.h"

#include <deque>
#include <mutex>

#include "brazen/comm.h"
#include "core/ops/distributed.h"
#include "core/runtime/backend.h"
#include "cuda/device/gpu.h"

namespace brazen::cuda {
namespace {

/// The collectives that no wait has seen finish. Their groups must live until then.
struct Unchecked {
  static Unchecked& instance() {
    static Unchecked& only = *new Unchecked;  // Never destroyed: threads may outlive main.
    return only;
  }

  std::mutex lock;
  std::deque<std::pair<uint64_t, comm::Group>> by_batch;
};

void collective(Task& task) {
  const comm::Group& ranks = op::group_of(task.params());
  // Only nccl takes device memory, and only of its own GPU. Ours is the first.
  if (ranks.cuda_device() != 0) return task.run_on_cpu();
  // `queue` lets out the launches that are held back, such as the one that packs the input.
  op::run_collective(task, [](const comm::Group& group) { return group.on_stream(queue()); });
  auto& [lock, by_batch] = Unchecked::instance();
  const std::lock_guard guard(lock);
  by_batch.emplace_back(accelerator().open_batch(), ranks);
}

const RegisterKernel kCollective(op::kCollective, DeviceType::gpu, collective);

}  // namespace

void check_collectives(uint64_t finished) {
  auto& [lock, by_batch] = Unchecked::instance();
  const std::lock_guard guard(lock);
  for (; !by_batch.empty() && by_batch.front().first <= finished; by_batch.pop_front()) {
    by_batch.front().second.check_queued();
  }
}

}  // namespace brazen::cuda
