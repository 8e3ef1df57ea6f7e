#pragma once

// What each device has so that it can work beside the other, and what the two share. Only
// core/runtime uses this.

#include <array>
#include <atomic>
#include <condition_variable>
#include <deque>
#include <exception>
#include <map>
#include <mutex>
#include <vector>

#include "core/runtime/gil_scope.h"
#include "core/schedule/evaluation.h"

namespace brazen {

class EvalLock;

/// One call of `async_eval`.
struct Job {
  Arrays outputs;
  uint64_t number = 0;        ///< From 1, in the order of the calls, whatever their devices.
  bool communicates = false;  ///< Whether it had a collective when it was last captured.
};

struct Executor {
  // The eval lock. See eval_lock.h.
  bool is_locked = false;
  const EvalLock* last_holder = nullptr;  ///< Only compared: it may be gone.
  bool is_at_rest = false;                ///< The holder's kernel has called into the host.

  std::deque<Job> jobs;  ///< A job stays at the front until it has ended.
  bool has_thread = false;
  std::condition_variable has_job;

  Evaluation evaluation;  ///< The holder's, and kept so that its lists keep their capacity.
};

/// A thread that waits for eval locks. The lowest rank goes first.
struct Waiter {
  DeviceSet devices = 0;
  uint64_t rank = 0;
};

struct Engine {
  using Guard = std::unique_lock<std::mutex>;

  /// Guards all the rest but the atomics and what belongs to the holder of an eval lock.
  std::mutex lock;
  std::condition_variable changed;  ///< An eval lock was released, or a job has ended.
  std::array<Executor, kDeviceTypeCount> executors;

  std::vector<const Waiter*> waiters;
  std::atomic<bool> has_waiters{false};
  uint64_t arrivals = 0;              ///< Of callers that have had to wait for an eval lock.
  std::atomic<int> awaiting_jobs{0};  ///< Threads that wait for a job to end.

  uint64_t submitted = 0;
  std::atomic<uint64_t> abandoned{0};   ///< Jobs up to this number stop at their next step.
  std::atomic<uint64_t> unwanted{0};    ///< So do these, unless they have a collective.
  std::atomic<uint64_t> last_batch{0};  ///< That a step has queued work in.

  /// Errors of background steps that no caller has run into, by the sequence of their nodes.
  std::map<uint64_t, std::exception_ptr> failures;
  std::atomic<bool> has_failures{false};

  /// Jobs whose collectives did not all run. Peers expect those before any others. It belongs to
  /// the holder of every eval lock.
  std::vector<Arrays> owed;

  bool should_drop(const Job& job) const {
    return job.number <= abandoned.load(std::memory_order_relaxed) ||
           (job.number <= unwanted.load(std::memory_order_relaxed) && !job.communicates);
  }

  /// Whether all jobs up to this number have ended.
  bool has_finished(uint64_t job) const;

  void add_waiter(const Waiter& waiter);
  void remove_waiter(const Waiter& waiter);

  /// Lets the host poll during a wait. If it interrupts, so is the work that was being waited for,
  /// whose arrays are then simply not evaluated yet.
  void poll(Guard& guard, const GilScope& caller);

  /// Waits for something that jobs bring about. A thread that has no host passes null.
  template <class Predicate>
  void wait(Guard& guard, const GilScope* caller, const Predicate& done) {
    while (!done()) {
      ++awaiting_jobs;
      const bool is_done = changed.wait_for(guard, kPollInterval, done);
      --awaiting_jobs;
      if (!is_done && caller != nullptr) poll(guard, *caller);
    }
  }

  /// Waits for the jobs up to `last_job`, or else for all that have been submitted.
  void drain(const GilScope* caller, uint64_t last_job = UINT64_MAX);
};

Engine& engine();

}  // namespace brazen
