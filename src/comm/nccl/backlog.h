#pragma once

#include <deque>
#include <utility>
#include <vector>

#include "comm/call.h"
#include "comm/nccl/context.h"
#include "comm/wait.h"

namespace brazen::comm::nccl {

/// The calls that were queued on streams and have not been seen to finish. The GPU's context must
/// be current.
class Backlog {
 public:
  void add(const Call& call, Handle stream) {
    oldest();
    if (spare_.empty()) {
      Handle event = nullptr;
      check_cuda(cuda().event_create(&event, kEventWithoutTiming));
      spare_.push_back(event);
    }
    check_cuda(cuda().event_record(spare_.back(), stream));
    calls_.push_back({call, spare_.back()});
    spare_.pop_back();
  }

  /// The first that is unfinished, or null.
  const Call* oldest() {
    while (!calls_.empty() && cuda().event_query(calls_.front().end) != kNotReady) {
      spare_.push_back(calls_.front().end);
      calls_.pop_front();
      stall_ = {};
    }
    return calls_.empty() ? nullptr : &calls_.front().call;
  }

  size_t size() const { return calls_.size(); }

  /// For how long looks have found the same call to be the oldest.
  double look() {
    stall_.should_sleep(false);
    return stall_.seconds();
  }

  void release() {
    for (const Queued& queued : std::exchange(calls_, {})) cuda().event_destroy(queued.end);
    for (const Handle event : std::exchange(spare_, {})) cuda().event_destroy(event);
  }

 private:
  struct Queued {
    Call call;
    Handle end;
  };

  std::deque<Queued> calls_;
  std::vector<Handle> spare_;
  StallTimer stall_;
};

}  // namespace brazen::comm::nccl
