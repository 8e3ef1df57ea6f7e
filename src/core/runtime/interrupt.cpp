#include "core/runtime/interrupt.h"

#include <ctime>

#include "core/runtime/engine.h"
#include "core/runtime/eval_lock.h"

namespace brazen {
namespace {

struct Watch {
  bool enabled = false;
  std::chrono::nanoseconds next_check{0};  // Zero until the kernel first asks.
};
constinit thread_local Watch watch;

void ask_host(void (GilScope::*hook)() const) {
  if (EvalLock* lock = EvalLock::of_this_thread()) lock->ask_host(hook);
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
  if (!is_first) ask_host(&GilScope::check);
}

void poll_from_kernel() { ask_host(&GilScope::poll); }

}  // namespace brazen
