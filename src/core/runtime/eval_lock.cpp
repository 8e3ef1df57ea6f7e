#include "core/runtime/eval_lock.h"

#include <algorithm>
#include <bit>

#include "core/runtime/engine.h"

namespace brazen {
namespace {

/// A caller that waits is ranked by its arrival, and a job by its number above this.
constexpr uint64_t kAfterCallers = uint64_t{1} << 63;

constinit thread_local EvalLock* held = nullptr;

void with_lock(DeviceSet devices, const std::function<void()>& work) {
  const GilScope caller;
  const EvalLock lock(devices, caller);
  work();
}

}  // namespace

EvalLock::EvalLock(DeviceSet devices, const GilScope& caller) : caller_(&caller) {
  acquire(devices);
}

EvalLock::EvalLock(DeviceSet devices, Job& job) : job_(&job) { acquire(devices); }

EvalLock::~EvalLock() {
  if (is_held_) release();
}

EvalLock* EvalLock::of_this_thread() { return held; }

Executor& EvalLock::executor() const { return engine_.executors[std::countr_zero(devices_)]; }

template <class Visitor>
void EvalLock::for_each_executor(const Visitor& visitor) const {
  for (int device = 0; device < kDeviceTypeCount; ++device) {
    if ((devices_ >> device & 1) != 0) visitor(engine_.executors[device]);
  }
}

/// Where it would stand if it began to wait now.
uint64_t EvalLock::rank() const {
  return job_ != nullptr ? kAfterCallers + job_->number : engine_.arrivals + 1;
}

bool EvalLock::is_wanted_by_rank_below(uint64_t rank) const {
  return std::ranges::any_of(engine_.waiters, [&](const Waiter* other) {
    return other->rank < rank && (other->devices & devices_) != 0;
  });
}

bool EvalLock::is_wanted() const {
  if (!engine_.has_waiters.load(std::memory_order_relaxed)) return false;
  const std::lock_guard guard(engine_.lock);
  return is_wanted_by_rank_below(rank());
}

bool EvalLock::can_acquire(uint64_t rank) const {
  bool is_free = true;
  for_each_executor([&](const Executor& each) { is_free &= !each.is_locked; });
  return is_free && !is_wanted_by_rank_below(rank);
}

void EvalLock::wait_until_free(Engine::Guard& guard) {
  const Waiter waiter{devices_, rank()};
  if (caller_ != nullptr) ++engine_.arrivals;
  while (true) {
    engine_.add_waiter(waiter);
    const bool is_free =
        engine_.changed.wait_for(guard, kPollInterval, [&] { return can_acquire(waiter.rank); });
    engine_.remove_waiter(waiter);
    if (is_free) return;
    if (caller_ == nullptr) continue;
    // A signal handler may evaluate, or take long, so nobody waits behind a thread that polls.
    engine_.changed.notify_all();
    engine_.poll(guard, *caller_);
  }
}

/// False if another has had any of the devices that this one had before.
bool EvalLock::acquire(DeviceSet devices) {
  const DeviceSet before = std::exchange(devices_, devices);
  Engine::Guard guard(engine_.lock);
  if (!can_acquire(rank())) wait_until_free(guard);
  bool is_undisturbed = true;
  for (int device = 0; device < kDeviceTypeCount; ++device) {
    if ((before >> device & 1) != 0)
      is_undisturbed &= engine_.executors[device].last_holder == this;
  }
  for_each_executor([this](Executor& each) {
    each.is_locked = true;
    each.last_holder = this;
  });
  is_held_ = true;
  held = this;
  return is_undisturbed;
}

void EvalLock::release() {
  is_held_ = false;
  held = nullptr;
  const std::lock_guard guard(engine_.lock);
  for_each_executor([](Executor& each) { each.is_locked = false; });
  engine_.changed.notify_all();
}

bool EvalLock::pause() {
  release();
  if (caller_ != nullptr) caller_->poll();
  return acquire(devices_);
}

bool EvalLock::await_older_jobs() {
  release();
  engine_.drain(caller_, job_ != nullptr ? job_->number - 1 : UINT64_MAX);
  return acquire(devices_);
}

bool EvalLock::extend_to_all_devices() {
  if (devices_ == kAllDevices) return true;
  release();
  return acquire(kAllDevices);
}

void EvalLock::ask_host(void (GilScope::*hook)() const) {
  if (job_ != nullptr) {
    if (engine_.should_drop(*job_)) fail<std::runtime_error>("eval", "Interrupted.");
    return;
  }
  const auto set_at_rest = [this](bool is_at_rest) {
    const std::lock_guard guard(engine_.lock);
    for_each_executor([&](Executor& each) { each.is_at_rest = is_at_rest; });
    engine_.changed.notify_all();
  };
  set_at_rest(true);
  try {
    (caller_->*hook)();
  } catch (...) {
    set_at_rest(false);
    throw;
  }
  set_at_rest(false);
}

void with_graph_at_rest(const std::function<void()>& inspect) {
  with_lock(kAllDevices, [&] {
    suspend_paused_evaluations(kAllDevices);
    inspect();
  });
}

void with_eval_lock(DeviceType device, const std::function<void()>& work) {
  with_lock(set_of(device), work);
}

bool runs_unawaited() {
  return held != nullptr && held->job() != nullptr && engine().awaiting_jobs == 0 &&
         !held->is_wanted();
}

}  // namespace brazen
