#pragma once

// How a call waits: it spins for a moment, since most waits are short, and then sleeps.

namespace brazen::comm {

/// Seconds on a steady clock.
double now();

/// Runs the thread's `WhileWaiting` function, if that is due.
void poll_interrupts();

/// For waits that nothing can wake: sleeps for a small share of the time waited so far.
void back_off(double waited);

/// The time since a wait last saw progress.
class StallTimer {
 public:
  /// Notes one look at what is awaited. Gives whether it is time to sleep before the next.
  bool should_sleep(bool progressed);
  double seconds() const { return seconds_; }

 private:
  double last_look_ = -1, seconds_ = 0;
};

}  // namespace brazen::comm
