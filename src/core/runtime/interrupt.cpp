#include "core/runtime/interrupt.h"

#include <ctime>

#include "core/runtime/engine.h"
#include "core/runtime/turn.h"

namespace brazen {
namespace {

struct Watch {
  bool enabled = false;
  std::chrono::nanoseconds next_check{0};  // Zero until the kernel first asks.
};
constinit thread_local Watch watch;

/// Calls into the host without giving up the turn. Background work has no host to ask.
void ask_host(void (Visit::*hook)() const) {
  Engine& state = engine();
  if (state.runner == nullptr) {
    if (state.should_drop_job()) fail<std::runtime_error>("eval", "Interrupted.");
    return;
  }
  const auto set_polling = [&](std::thread::id thread) {
    const std::lock_guard guard(state.lock);
    state.polling = thread;
    state.changed.notify_all();
  };
  set_polling(std::this_thread::get_id());
  try {
    (state.runner->*hook)();
  } catch (...) {
    set_polling({});
    throw;
  }
  set_polling({});
}

}  // namespace

std::chrono::nanoseconds coarse_time() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
}

Interruptible::Interruptible(bool enabled) { watch = {enabled}; }
Interruptible::~Interruptible() { forbid_interrupt(); }

void forbid_interrupt() { watch.enabled = false; }

void check_interrupt() {
  Watch& own = watch;
  if (!own.enabled) return;
  const std::chrono::nanoseconds now = coarse_time();
  if (now < own.next_check) return;
  const bool is_first = std::exchange(own.next_check, now + kPollInterval).count() == 0;
  if (!is_first) ask_host(&Visit::check);
}

void poll_from_kernel() { ask_host(&Visit::poll); }

}  // namespace brazen
