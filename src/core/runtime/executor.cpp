#include "core/runtime/executor.h"

#include <algorithm>
#include <memory>

#include "core/runtime/eval_lock.h"
#include "core/system/fork.h"

namespace brazen {
namespace {

// Never destroyed, since its threads outlive static destructors.
Engine& state = *new Engine;

void rest_before_fork() {
  // A kernel that polls is at rest, and may be waiting for an interpreter's lock that we hold.
  const auto is_at_rest = [](const Executor& each) { return !each.is_locked || each.is_at_rest; };
  Engine::Guard guard(state.lock);
  const Waiter first{kAllDevices, 0};
  state.add_waiter(first);
  state.changed.wait(guard, [&] { return std::ranges::all_of(state.executors, is_at_rest); });
  state.remove_waiter(first);
  guard.release();
}

void resume_in_parent() {
  state.lock.unlock();
  state.changed.notify_all();
}

/// The child has no background threads. What was queued is simply not evaluated yet.
void start_over_in_child() {
  for (const Executor& executor : state.executors) {
    for (const Job& job : executor.jobs) {
      for (const array& output : job.outputs) output.node()->queued = 0;
    }
  }
  // In place, since a signal handler may have forked in the middle of a wait.
  std::construct_at(&state);
}

const RegisterForkHandlers kFork(ForkRank::executors,
                                 {rest_before_fork, resume_in_parent, start_over_in_child});

}  // namespace

Engine& engine() { return state; }

bool Engine::has_finished(uint64_t job) const {
  return std::ranges::all_of(executors, [job](const Executor& each) {
    return each.jobs.empty() || each.jobs.front().number > job;
  });
}

void Engine::add_waiter(const Waiter& waiter) {
  waiters.push_back(&waiter);
  has_waiters = true;
}

void Engine::remove_waiter(const Waiter& waiter) {
  std::erase(waiters, &waiter);
  has_waiters = !waiters.empty();
}

void Engine::poll(Guard& guard, const GilScope& caller) {
  if (EvalLock::of_this_thread() != nullptr) {
    fail<std::runtime_error>("eval", "A signal handler cannot evaluate during a collective.");
  }
  const uint64_t last_job = submitted;
  guard.unlock();
  try {
    caller.poll();
  } catch (...) {
    abandoned = last_job;
    throw;
  }
  guard.lock();
}

void Engine::drain(const GilScope* caller, uint64_t last_job) {
  Guard guard(lock);
  wait(guard, caller,
       [this, target = std::min(last_job, submitted)] { return has_finished(target); });
}

}  // namespace brazen
