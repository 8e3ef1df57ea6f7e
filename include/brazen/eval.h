#pragma once

#include "brazen/array.h"

namespace brazen {

/// Computes the arrays. After an error, whatever was not computed can be evaluated again.
void eval(const Arrays& arrays);

/// Starts computing the arrays on a background thread. An error is raised when a failed array is
/// next evaluated, or else by `synchronize`.
void async_eval(const Arrays& arrays);

/// Waits for everything that `async_eval` has started, and throws the first of its errors that no
/// caller has had yet.
void synchronize();

/// For a program that is about to end: as `synchronize`, but only work that other processes take
/// part in is finished. The rest is dropped, and its arrays can be evaluated again.
void wind_down();

/// Lets a host language keep its own rules while a thread is inside an evaluation.
struct EvalHooks {
  /// Called before the thread computes or waits, such as to release an interpreter lock.
  void* (*enter)() = nullptr;
  /// Called afterwards, with what `enter` returned.
  void (*leave)(void* state) = nullptr;
  /// Called between the two, several times a second. It may throw to interrupt, and may evaluate.
  void (*poll)(void* state) = nullptr;
  /// Called instead inside a long kernel. It may throw to interrupt, and must not evaluate.
  void (*check)(void* state) = nullptr;
};
void set_eval_hooks(const EvalHooks& hooks);

}  // namespace brazen
