#pragma once

#include <chrono>

#include "brazen/eval.h"

namespace brazen {

// Often enough for Ctrl-C, and rare enough that waiting for an interpreter's lock costs little.
inline constexpr auto kPollInterval = std::chrono::milliseconds(200);

/// The time that a caller's thread spends computing or waiting, for which the host's `EvalHooks`
/// release its lock, such as Python's GIL.
class GilScope {
 public:
  GilScope();
  GilScope(const GilScope&) = delete;
  GilScope& operator=(const GilScope&) = delete;
  // An interpreter that is shutting down ends the thread here, by unwinding it.
  ~GilScope() noexcept(false) {  // NOLINT(bugprone-unsafe-to-allow-exceptions)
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

}  // namespace brazen
