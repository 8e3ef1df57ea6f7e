#pragma once

// Each device has an eval lock. Only its holder may run, or even look into, a pending node of that
// device, so two evaluations that run at once have no pending node in common.
//
// A thread takes all the locks that it needs in one step, and holds none while it waits. Callers go
// first, in the order in which they came, and then background jobs, oldest first.

#include "core/runtime/executor.h"

namespace brazen {

class EvalLock {
 public:
  /// For a caller, whose host may interrupt the wait.
  EvalLock(DeviceSet devices, const GilScope& caller);
  /// For a background thread.
  EvalLock(DeviceSet devices, Job& job);
  EvalLock(const EvalLock&) = delete;
  EvalLock& operator=(const EvalLock&) = delete;
  ~EvalLock();

  /// The one that this thread holds now, or null.
  static EvalLock* of_this_thread();

  DeviceSet devices() const { return devices_; }
  /// One of the two is null.
  const GilScope* caller() const { return caller_; }
  Job* job() const { return job_; }
  /// That of one of the devices.
  Executor& executor() const;

  /// Whether a thread that goes before this one is waiting for one of the devices.
  bool is_wanted() const;

  // These may let others evaluate. They give false if any did, which outdates a capture.

  /// Lets a caller's host poll, and those who want the devices go first.
  bool pause();
  /// Waits for the jobs that were submitted before this one's, or before this call.
  bool await_older_jobs();
  bool extend_to_all_devices();

  /// Calls into the host from a kernel, keeping the locks. Throws to interrupt.
  void ask_host(void (GilScope::*hook)() const);

 private:
  template <class Visitor>
  void for_each_executor(const Visitor& visitor) const;
  uint64_t rank() const;
  bool is_wanted_by_rank_below(uint64_t rank) const;
  bool can_acquire(uint64_t rank) const;
  void wait_until_free(Engine::Guard& guard);
  bool acquire(DeviceSet devices);
  void release();

  Engine& engine_ = engine();
  const GilScope* caller_ = nullptr;
  Job* job_ = nullptr;
  DeviceSet devices_ = 0;
  bool is_held_ = false;
};

/// For whoever is about to look at pending nodes of those devices, other than by evaluating them.
void suspend_paused_evaluations(DeviceSet devices);

}  // namespace brazen
