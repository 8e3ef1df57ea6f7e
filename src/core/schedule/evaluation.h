#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/schedule/cache.h"

namespace brazen {

/// One run of a schedule on the nodes that some arrays need. It can be used again and again.
class Evaluation {
 public:
  /// Reads the graph and finds its schedule, without computing anything. Gives false if a node is
  /// pending on another device than those allowed. Only one thread may be in here at a time.
  bool capture(std::span<const array> arrays, DeviceSet allowed = kAllDevices);

  /// Whether any step is a collective.
  bool communicates() const { return capture_.communicates(); }
  /// Whether any step fails if something else holds its input.
  bool writes_pages() const { return cached_->schedule.writes_pages; }
  size_t step_count() const { return cached_->schedule.steps.size(); }
  bool is_done() const { return next_ == step_count(); }

  /// Runs the next step. If that fails, the run is over, and its other nodes are left pending. It
  /// gives false, and does not throw, if the arrays did not need that step: they must be captured
  /// again.
  [[nodiscard]] bool advance();
  /// The sequence number of the node that `advance` last computed or failed on.
  uint64_t last_sequence() const { return last_sequence_; }
  /// The accelerator's batch that the latest of its steps went into, or 0.
  uint64_t last_batch() const { return last_batch_; }

  /// Sends the device all that the steps so far have queued. The run can go on afterwards.
  void flush();
  /// Ends the run, and leaves the graph so that anyone may evaluate it. A run that is not done must
  /// be suspended before anything else looks at its nodes.
  void suspend();

 private:
  void begin();
  void prefetch_nodes() const;
  bool is_needed(const Step& step) const;
  void abandon();
  void run(const Schedule::Entry& step);
  Node& make_holder(int32_t slot, const Step& step);
  void hand_back(const Capture::Call& call);
  std::string describe(const Step& step) const;

  Capture capture_;
  std::shared_ptr<CachedSchedule> cached_;
  Memo* memo_ = nullptr;
  size_t next_ = 0;
  bool is_running_ = false;
  std::vector<OptionalArray> pins_;  ///< By slot.
  Arrays calls_;
  uint64_t last_sequence_ = 0, last_batch_ = 0;
};

}  // namespace brazen
