#pragma once

#include <memory>
#include <optional>

#include "core/schedule/capture.h"
#include "core/schedule/memo.h"

namespace brazen {

struct CachedSchedule {
  explicit CachedSchedule(const Capture& capture)
      : dag(capture.dag), schedule(dag, capture.bindings()) {}

  bool serves(const Capture& capture) const {
    return dag == capture.dag && schedule.serves(capture.bindings());
  }

  const Dag dag;
  const Schedule schedule;
  const bool wants_memo = Memo::pays_for(dag, schedule);
  /// Made when the schedule runs a second time. It belongs to whoever may use the schedule's
  /// devices.
  std::optional<Memo> memo;
  uint64_t uses = 0, last_use = 0;
};

/// Finds or makes the schedule of a capture. Only one thread may call it at a time.
std::shared_ptr<CachedSchedule> schedule_for(Capture& capture);

}  // namespace brazen
