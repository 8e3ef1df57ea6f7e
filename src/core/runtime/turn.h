#pragma once

// Which thread may evaluate, and how the others wait for it. Only the engine uses this.

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <exception>
#include <map>
#include <mutex>
#include <thread>

#include "brazen/eval.h"
#include "core/schedule/evaluation.h"

namespace brazen {

// Often enough for Ctrl-C, and rare enough that waiting for an interpreter's lock costs little.
inline constexpr auto kPollInterval = std::chrono::milliseconds(200);

/// The time that a caller's thread spends computing or waiting.
class Visit {
 public:
  Visit();
  Visit(const Visit&) = delete;
  Visit& operator=(const Visit&) = delete;
  // An interpreter that is shutting down ends the thread here, by unwinding it.
  ~Visit() noexcept(false) {  // NOLINT(bugprone-unsafe-to-allow-exceptions)
    if (hooks_.leave != nullptr) hooks_.leave(state_);
  }

  void poll() const {
    if (hooks_.poll != nullptr) hooks_.poll(state_);
  }
  void check() const {
    if (hooks_.check != nullptr) hooks_.check(state_);
  }

 private:
  const EvalHooks hooks_;
  void* const state_;
};

struct Engine {
  std::mutex lock;
  std::condition_variable changed;      // For callers.
  std::condition_variable work;         // For the background thread.
  bool running = false;                 // Some thread has the turn.
  std::atomic<int> callers_waiting{0};  // They go before the background thread.
  std::atomic<int> callers_at_rest{0};  // They wait for the background thread.
  uint64_t turns_taken = 0;             // By callers.
  std::deque<Arrays> queue;             // A job stays at the front until it has ended.
  uint64_t submitted = 0, finished = 0;
  bool has_thread = false;
  std::atomic<uint64_t> abandoned{0};   // Jobs up to this number stop at their next step.
  std::atomic<uint64_t> unwanted{0};    // So do these, unless they have a collective.
  std::atomic<uint64_t> last_batch{0};  // That a step has queued work in.

  // Errors of background steps that no caller has run into, by the sequence of their nodes.
  std::map<uint64_t, std::exception_ptr> failures;
  std::atomic<bool> has_failures{false};

  std::thread::id polling;  // Has the turn, but its kernel has called into the host.

  // These belong to the thread that has the turn.
  const Visit* runner = nullptr;  // Null for the background thread.
  // Background jobs whose collectives did not all run. Peers expect those before any others.
  std::vector<Arrays> owed;
  Evaluation evaluation;
  uint64_t plans_made = 0;

  /// For the background thread, about the job that it has planned.
  bool should_drop_job() const {
    return abandoned.load(std::memory_order_relaxed) > finished ||
           (unwanted.load(std::memory_order_relaxed) > finished && !evaluation.communicates());
  }

  /// Lets the host poll during a wait. If it interrupts, so is the work that was being waited for,
  /// whose arrays are then simply not evaluated yet.
  void poll(std::unique_lock<std::mutex>& guard, const Visit& visit) {
    if (polling == std::this_thread::get_id()) {
      fail<std::runtime_error>("eval", "A signal handler cannot evaluate during a collective.");
    }
    const uint64_t last_job = submitted;
    guard.unlock();
    try {
      visit.poll();
    } catch (...) {
      abandoned = last_job;
      throw;
    }
    guard.lock();
  }

  template <class Predicate>
  void wait(std::unique_lock<std::mutex>& guard, const Visit* visit, const Predicate& done) {
    while (!done()) {
      ++callers_at_rest;
      const bool is_done = changed.wait_for(guard, kPollInterval, done);
      --callers_at_rest;
      if (!is_done && visit != nullptr) poll(guard, *visit);
    }
  }

  void take_turn(const Visit* visit) {
    std::unique_lock guard(lock);
    while (running) {
      ++callers_waiting;
      const bool free = changed.wait_for(guard, kPollInterval, [this] { return !running; });
      --callers_waiting;
      if (!free && visit != nullptr) poll(guard, *visit);
    }
    running = true;
    ++turns_taken;
  }

  void end_turn() {
    const std::lock_guard guard(lock);
    running = false;
    changed.notify_all();
    if (!queue.empty()) work.notify_one();
  }

  /// As `end_turn`, for a caller that wants it back, and would beat any that has to wake up first.
  void pass_turn() {
    std::unique_lock guard(lock);
    running = false;
    changed.notify_all();
    if (!queue.empty()) work.notify_one();
    changed.wait_for(guard, kPollInterval, [this, before = turns_taken] {
      return turns_taken != before || callers_waiting == 0;
    });
  }

  /// The background thread takes the turn once it has a job and no caller wants it.
  void take_idle_turn(std::unique_lock<std::mutex>& guard) {
    work.wait(guard, [this] { return !queue.empty() && !running && callers_waiting == 0; });
    running = true;
    runner = nullptr;
  }

  /// Pauses the background thread.
  void let_callers_in() {
    end_turn();
    std::unique_lock guard(lock);
    take_idle_turn(guard);
  }

  bool is_up_to_date() {
    const std::lock_guard guard(lock);
    return queue.empty() && owed.empty();
  }

  void drain(const Visit* visit) {
    std::unique_lock guard(lock);
    wait(guard, visit, [this, target = submitted] { return finished >= target; });
  }
};

Engine& engine();

/// The right to read and change the graph's structure.
class Turn {
 public:
  explicit Turn(const Visit& visit) : visit_(visit) { take(); }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() {
    if (held_) engine().end_turn();
  }

  /// Lets the host poll, and other threads evaluate: if `drains`, all that has been queued.
  void pause(bool drains = false) {
    held_ = false;
    engine().pass_turn();
    drains ? engine().drain(&visit_) : visit_.poll();
    take();
  }

 private:
  void take() {
    engine().take_turn(&visit_);
    engine().runner = &visit_;
    held_ = true;
  }

  const Visit& visit_;
  bool held_ = true;
};

}  // namespace brazen
