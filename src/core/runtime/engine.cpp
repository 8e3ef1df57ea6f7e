// Runs plans, one at a time: on the calling thread for `eval`, and on a background thread for
// `async_eval`. The thread pool is one resource anyway, and one runner makes any array safe to
// evaluate from any thread.

#include "core/runtime/engine.h"

#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <mutex>
#include <system_error>
#include <thread>

#include "brazen/eval.h"
#include "core/graph/trace.h"
#include "core/memory/placement.h"
#include "core/runtime/interrupt.h"
#include "core/runtime/timeline.h"
#include "core/runtime/turn.h"

namespace brazen {
namespace {

// Callers need only a few jobs of lead, and a loop that never reads its results must not queue
// graphs without bound.
constexpr size_t kMaxQueuedJobs = 64;

// The accelerator is given no more than twice this many steps of a plan ahead, since what it has
// been given cannot be interrupted.
constexpr size_t kStepsInBatch = 2048;

/// Keeps the error that is being handled, for `synchronize`.
void keep_failure(uint64_t sequence) {
  Engine& state = engine();
  const std::lock_guard guard(state.lock);
  if (state.should_drop_job() || state.failures.size() == kMaxQueuedJobs) return;
  state.failures[sequence] = std::current_exception();
  state.has_failures = true;
}

void forget_failure(uint64_t sequence) {
  Engine& state = engine();
  if (!state.has_failures.load(std::memory_order_relaxed)) return;
  const std::lock_guard guard(state.lock);
  state.failures.erase(sequence);
  state.has_failures = !state.failures.empty();
}

bool advance(Evaluation& evaluation) {
  Engine& state = engine();
  const auto note_step = [&] {
    forget_failure(evaluation.last_sequence());
    if (const uint64_t batch = evaluation.last_batch(); batch != 0) {
      state.last_batch.store(batch, std::memory_order_relaxed);
    }
  };
  bool can_go_on = false;
  try {
    can_go_on = evaluation.advance();
  } catch (...) {
    note_step();
    if (drops_errors) keep_failure(evaluation.last_sequence());
    throw;
  }
  note_step();
  return can_go_on;
}

/// This thread has the turn. It gives it up now and then. The background thread passes null.
/// Unless `may_communicate`, it does nothing, and gives false, if a step is a collective.
bool run(std::span<const array> arrays, Turn* turn, bool may_communicate) {
  uint64_t seen_batch = engine().last_batch, closed_batch = 0;
  const auto close_batch = [&] {
    if (engine().last_batch == seen_batch) return false;
    seen_batch = engine().last_batch;
    accelerator().close_batch();
    return true;
  };
  bool stale = true;
  while (std::exchange(stale, false)) {
    Engine& state = engine();
    Evaluation& evaluation = state.evaluation;
    const uint64_t number = ++state.plans_made;
    evaluation.capture(arrays);
    if (evaluation.communicates() && !may_communicate) return false;
    std::chrono::nanoseconds last_poll = coarse_time();
    for (size_t steps = 1; !stale && !evaluation.is_done(); ++steps) {
      if (turn == nullptr && state.should_drop_job()) return evaluation.suspend(), false;
      stale = !advance(evaluation);
      if (stale || evaluation.is_done()) break;
      try {
        if (steps % kStepsInBatch == 0 && close_batch())
          wait_for_batch(std::exchange(closed_batch, seen_batch));
      } catch (...) {
        evaluation.suspend();
        throw;
      }
      const bool may_pause = turn != nullptr || state.callers_waiting > 0;
      if (may_pause && coarse_time() - last_poll > kPollInterval) {
        const bool can_go_on = evaluation.suspend();
        turn != nullptr ? turn->pause() : state.let_callers_in();
        last_poll = coarse_time();
        stale = !can_go_on || &engine() != &state || state.plans_made != number;
      }
    }
  }
  close_batch();
  return true;
}

[[noreturn]] void serve(Engine& state) {
  pthread_setname_np(pthread_self(), "brazen-eval");
  drops_errors = true;
  std::unique_lock guard(state.lock);
  while (true) {
    state.take_idle_turn(guard);
    Arrays& job = state.queue.front();
    guard.unlock();
    bool done = false;
    try {
      done = run(job, nullptr, state.owed.empty());
    } catch (...) {  // NOLINT(bugprone-empty-catch): `advance` has kept it
    }
    if (!done && state.evaluation.communicates()) state.owed.push_back(job);
    for (const array& output : job) --output.node()->queued;
    job.clear();  // Before the next plan, whose donations these handles would prevent.
    guard.lock();
    state.queue.pop_front();
    state.running = false;
    ++state.finished;
    state.changed.notify_all();
  }
}

void drop_private_jobs() {
  Engine& state = engine();
  const std::lock_guard guard(state.lock);
  state.unwanted = state.submitted;
}

/// False if the system has no thread to spare.
bool start_thread(Engine& state) {
  try {
    std::thread([&state] { serve(state); }).detach();
  } catch (const std::system_error&) {
    return false;
  }
  std::atexit([] {
    drop_private_jobs();
    engine().drain(nullptr);
  });
  return true;
}

/// Whether any of the arrays has yet to be computed.
bool needs_work(std::string_view op, std::span<const array> arrays) {
  bool needed = false;
  for (const array& output : arrays) {
    if (depends_on_placeholder(output)) {
      fail(op,
           "Cannot evaluate an array that stands for an argument of compile or vmap: it has "
           "a shape but no value. Return it from the function, or list the state that it was "
           "stored in under compile's inputs and outputs.");
    }
    needed |= !output.node()->is_available();
  }
  return needed;
}

/// Runs, or has queued on the accelerator, all that the arrays need.
void launch(std::span<const array> arrays, const Visit& visit) {
  const auto in_background = [](const array& a) {
    return a.node()->queued > 0 && !a.is_available();
  };
  if (std::ranges::any_of(arrays, in_background)) {
    std::unique_lock guard(engine().lock);
    engine().wait(guard, &visit, [&] { return std::ranges::none_of(arrays, in_background); });
    guard.unlock();
    if (!needs_work("eval", arrays)) return;
  }
  Turn turn(visit);
  if (run(arrays, &turn, engine().is_up_to_date())) return;
  // Callers otherwise go before the queue, but all ranks must agree on the order of collectives.
  turn.pause(true);
  for (const Arrays& job : std::exchange(engine().owed, {})) run(job, &turn, true);
  run(arrays, &turn, true);
}

uint64_t last_batch(std::span<const array> arrays) {
  uint64_t batch = 0;
  for (const array& a : arrays) batch = std::max(batch, a.node()->batch);
  return batch;
}

}  // namespace

void evaluate(std::span<const array> arrays) {
  const bool pending = needs_work("eval", arrays);
  if (!pending && is_ready(last_batch(arrays))) return;
  const Visit visit;
  if (pending) launch(arrays, visit);
  wait_for_batch(last_batch(arrays), [&] { visit.poll(); });
}

void eval(const Arrays& arrays) { evaluate(arrays); }

void async_eval(const Arrays& arrays) {
  if (!needs_work("async_eval", arrays)) return;
  Engine& state = engine();
  std::optional<Visit> visit;  // Outlives the lock, since leaving may wait for an interpreter's.
  std::unique_lock guard(state.lock);
  if (state.queue.size() >= kMaxQueuedJobs) {
    guard.unlock();
    visit.emplace();
    guard.lock();
    state.wait(guard, &*visit, [&] { return state.queue.size() < kMaxQueuedJobs; });
  }
  state.has_thread = state.has_thread || start_thread(state);
  if (!state.has_thread) {
    guard.unlock();
    visit.reset();
    return evaluate(arrays);
  }
  state.queue.push_back(arrays);
  for (const array& output : arrays) ++output.node()->queued;
  ++state.submitted;
  state.work.notify_one();
}

void synchronize() {
  const Visit visit;
  Engine& state = engine();
  state.drain(&visit);
  std::unique_lock guard(state.lock);
  const auto failures = std::exchange(state.failures, {});
  guard.unlock();
  wait_for_batch(state.last_batch, [&] { visit.poll(); });
  if (!failures.empty()) std::rethrow_exception(failures.begin()->second);
}

void wind_down() {
  drop_private_jobs();
  synchronize();
}

}  // namespace brazen
