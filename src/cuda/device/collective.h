#pragma once

#include <cstdint>
#include <deque>
#include <mutex>
#include <utility>

#include "brazen/comm.h"

namespace brazen::cuda {

/// The collectives that no wait has seen finish. Their groups must live until then.
class QueuedCollectives {
 public:
  void add(uint64_t batch, const comm::Group& group);
  /// Throws if a collective in a batch up to `finished` was cut short. Any later kernel may have
  /// read its garbage, so it then throws for all later batches too.
  void check(uint64_t finished);

 private:
  std::mutex lock_;
  std::deque<std::pair<uint64_t, comm::Group>> by_batch_;
};

}  // namespace brazen::cuda
