#pragma once

// Stopping a kernel half way, which loses nothing as long as its inputs are whole.

#include <chrono>

namespace brazen {

/// Good to a few milliseconds, and takes a few nanoseconds.
std::chrono::nanoseconds coarse_time();

/// While this lives, `check_interrupt` may stop the kernel that this thread runs.
class Interruptible {
 public:
  explicit Interruptible(bool enabled);
  Interruptible(const Interruptible&) = delete;
  Interruptible& operator=(const Interruptible&) = delete;
  ~Interruptible();
};

/// The kernel that this thread runs is about to write over an input, and so must finish.
void forbid_interrupt();

/// For a kernel to call between pieces of its work, with no lock held. It takes a few nanoseconds,
/// and throws to interrupt.
void check_interrupt();

}  // namespace brazen
