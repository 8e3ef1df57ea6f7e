#include "comm/wait.h"

#include <sched.h>

#include <algorithm>
#include <ctime>
#include <utility>

#include "brazen/comm.h"

namespace brazen::comm {
namespace {

constexpr double kPollSeconds = 0.05;
/// Enough for a peer that is running to answer.
constexpr double kSpinSeconds = 10e-6;
/// Until then the core is offered to others, as the peer may be queued on it.
constexpr double kYieldSeconds = 200e-6;
/// A long yield means that other work wants the core. Sleeping is then quicker, because a thread
/// that is woken goes ahead of that work and one that yields goes behind it.
constexpr double kLongYieldSeconds = 1e-3, kCrowdedSeconds = 0.1;
constexpr double kLongestGapSeconds = 0.5;

thread_local std::function<void()> poll_function;
thread_local double next_poll = 0, crowded_until = 0;

}  // namespace

WhileWaiting::WhileWaiting(std::function<void()> poll)
    : outer_(std::exchange(poll_function, std::move(poll))) {}

WhileWaiting::~WhileWaiting() { poll_function = std::move(outer_); }

double now() {
  timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) * 1e-9;
}

void poll_interrupts() {
  if (!poll_function || now() < next_poll) return;
  next_poll = now() + kPollSeconds;
  poll_function();
}

void back_off(double waited) {
  const timespec time{0, static_cast<long>(std::clamp(waited / 16, 20e-6, 5e-3) * 1e9)};
  nanosleep(&time, nullptr);
}

bool StallTimer::should_sleep(bool progressed) {
  if (progressed) {
    *this = {};
    return false;
  }
  const double time = now();
  // A job that was suspended as a whole must not time out when it resumes.
  if (last_look_ >= 0) seconds_ += std::min(time - last_look_, kLongestGapSeconds);
  last_look_ = time;
  if (seconds_ <= kSpinSeconds) return false;
  if (seconds_ > kYieldSeconds || time < crowded_until) return true;
  sched_yield();
  if (now() - time > kLongYieldSeconds) crowded_until = time + kCrowdedSeconds;
  return false;
}

}  // namespace brazen::comm
