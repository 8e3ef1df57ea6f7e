// Runs plans, one at a time: on the calling thread for `eval`, and on a background thread for
// `async_eval`. The thread pool is one resource anyway, and one runner makes any array safe to
// evaluate from any thread.

#include "core/engine.h"

#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <deque>
#include <mutex>
#include <thread>

#include "brazen/eval.h"
#include "core/placement.h"
#include "core/plan.h"
#include "core/trace.h"

namespace brazen {
namespace {

using Clock = std::chrono::steady_clock;
// Often enough for Ctrl-C, and rare enough that waiting for an interpreter's lock costs little.
constexpr auto kPollInterval = std::chrono::milliseconds(200);

// Callers need only a few jobs of lead, and a loop that never reads its results must not queue
// graphs without bound.
constexpr size_t kMaxQueuedJobs = 64;

constinit EvalHooks hooks;

/// The time that a caller's thread spends computing or waiting.
class Visit {
 public:
  Visit() : hooks_(hooks), state_(hooks_.enter != nullptr ? hooks_.enter() : nullptr) {}
  Visit(const Visit&) = delete;
  Visit& operator=(const Visit&) = delete;
  // An interpreter that is shutting down ends the thread here, by unwinding it.
  ~Visit() noexcept(false) {  // NOLINT(bugprone-unsafe-to-allow-exceptions)
    if (hooks_.leave != nullptr) hooks_.leave(state_);
  }

  void poll() const {
    if (hooks_.poll != nullptr) hooks_.poll(state_);
  }

 private:
  const EvalHooks hooks_;
  void* const state_;
};

struct Engine {
  std::mutex lock;
  std::condition_variable changed;  // For callers.
  std::condition_variable work;     // For the background thread.
  bool running = false;             // Some thread has the turn.
  int callers_waiting = 0;          // They go before the background thread.
  std::deque<Arrays> queue;
  uint64_t submitted = 0, finished = 0;
  bool has_thread = false;
  std::atomic<uint64_t> abandoned{0};   // Jobs up to this number stop at their next step.
  std::atomic<uint64_t> last_batch{0};  // That a step has queued work in.

  // These belong to the thread that has the turn.
  Plan plan;
  uint64_t plans_made = 0;

  /// Lets the host poll during a wait. If it interrupts, so is the work that was being waited for,
  /// whose arrays are then simply not evaluated yet.
  void poll(std::unique_lock<std::mutex>& guard, const Visit& visit) {
    const uint64_t last_job = submitted;
    guard.unlock();
    try {
      visit.poll();
    } catch (...) {
      abandoned = last_job;
      throw;
    }
    guard.lock();
  }

  template <class Predicate>
  void wait(std::unique_lock<std::mutex>& guard, const Visit* visit, const Predicate& done) {
    while (!done()) {
      if (!changed.wait_for(guard, kPollInterval, done) && visit != nullptr) poll(guard, *visit);
    }
  }

  void take_turn(const Visit* visit) {
    std::unique_lock guard(lock);
    while (running) {
      ++callers_waiting;
      const bool free = changed.wait_for(guard, kPollInterval, [this] { return !running; });
      --callers_waiting;
      if (!free && visit != nullptr) poll(guard, *visit);
    }
    running = true;
  }

  void end_turn() {
    const std::lock_guard guard(lock);
    running = false;
    changed.notify_all();
    if (!queue.empty()) work.notify_one();
  }

  void drain(const Visit* visit) {
    std::unique_lock guard(lock);
    wait(guard, visit, [this, target = submitted] { return finished >= target; });
  }
};

Engine* current = nullptr;

void install_fork_handlers() {
  // Handlers prepare in reverse order, and a running kernel may need the allocator's lock.
  host_memory();
  pthread_atfork(
      [] {
        current->take_turn(nullptr);
        current->lock.lock();
      },
      [] {
        current->lock.unlock();
        current->end_turn();
      },
      [] {
        // The child has no background thread. What was queued is simply not evaluated yet.
        for (const Arrays& job : current->queue) {
          for (const array& output : job) output.node()->queued = 0;
        }
        current = new Engine;
      });
}

// Never destroyed, since its thread outlives static destructors.
Engine& engine() {
  [[maybe_unused]] static const bool started = [] {
    current = new Engine;
    install_fork_handlers();
    return true;
  }();
  return *current;
}

/// The right to read and change the graph's structure.
class Turn {
 public:
  explicit Turn(const Visit& visit) : visit_(visit) { engine().take_turn(&visit_); }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() {
    if (held_) engine().end_turn();
  }

  /// Lets the host poll, and other threads evaluate.
  void pause() {
    held_ = false;
    engine().end_turn();
    visit_.poll();
    engine().take_turn(&visit_);
    held_ = true;
  }

 private:
  const Visit& visit_;
  bool held_ = true;
};

void run_step(const Plan& plan, const Plan::Step& step) {
  Node& node = *step.node;
  try {
    Task(node, plan.operands(step), plan.program(step)).run();
  } catch (...) {
    node.value.buffer = {};
    for (Tensor& output : node.tuple) output.buffer = {};
    throw;
  }
  node.available.store(true, std::memory_order_release);
  if (node.batch != 0) engine().last_batch.store(node.batch, std::memory_order_relaxed);
  if (!detach_when_trace_closes(node)) node.detach();
}

/// This thread has the turn. A caller gives it up now and then; the background thread passes null.
void run(std::span<const array> arrays, Turn* turn) {
  const uint64_t earlier_batch = engine().last_batch;
  bool stale = true;
  while (std::exchange(stale, false)) {
    Engine& state = engine();
    const uint64_t number = ++state.plans_made;
    state.plan.make(arrays);
    const std::span<const Plan::Step> steps = state.plan.steps();
    const bool polls = turn != nullptr && steps.size() > 1;
    Clock::time_point last_poll = polls ? Clock::now() : Clock::time_point();
    for (size_t i = 0; i < steps.size() && !stale; ++i) {
      if (turn == nullptr && state.abandoned.load(std::memory_order_relaxed) > state.finished)
        return;
      run_step(state.plan, steps[i]);
      if (polls && Clock::now() - last_poll > kPollInterval) {
        turn->pause();
        last_poll = Clock::now();
        stale = &engine() != &state || state.plans_made != number;
      }
    }
  }
  if (engine().last_batch != earlier_batch) accelerator().close_batch();
}

[[noreturn]] void serve(Engine& state) {
  pthread_setname_np(pthread_self(), "brazen-eval");
  std::unique_lock guard(state.lock);
  while (true) {
    state.work.wait(guard, [&] {
      return !state.queue.empty() && !state.running && state.callers_waiting == 0;
    });
    state.running = true;
    Arrays job = std::move(state.queue.front());
    state.queue.pop_front();
    guard.unlock();
    try {
      run(job, nullptr);
    } catch (...) {  // NOLINT(bugprone-empty-catch): whoever needs the array runs into it again
    }
    for (const array& output : job) --output.node()->queued;
    job.clear();  // Before the next plan, whose donations these handles would prevent.
    guard.lock();
    state.running = false;
    ++state.finished;
    state.changed.notify_all();
  }
}

/// Whether any of the arrays has yet to be computed.
bool needs_work(std::string_view op, std::span<const array> arrays) {
  bool needed = false;
  for (const array& output : arrays) {
    if (depends_on_placeholder(output)) {
      fail(op,
           "Cannot evaluate an array that stands for an argument of compile or vmap: it has "
           "a shape but no value. Return it from the function, or list the state that it was "
           "stored in "
           "under compile's inputs and outputs.");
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
  run(arrays, &turn);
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

void with_graph_at_rest(const std::function<void()>& inspect) {
  const Visit visit;
  const Turn turn(visit);
  inspect();
}

void wait_outside_host(const std::function<void()>& wait) {
  const Visit visit;
  wait();
  visit.poll();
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
  if (!state.has_thread) {
    std::thread([&state] { serve(state); }).detach();
    state.has_thread = true;
    std::atexit([] { engine().drain(nullptr); });
  }
  state.queue.push_back(arrays);
  for (const array& output : arrays) ++output.node()->queued;
  ++state.submitted;
  state.work.notify_one();
}

void synchronize() {
  const Visit visit;
  engine().drain(&visit);
  wait_for_batch(engine().last_batch, [&] { visit.poll(); });
}

void set_eval_hooks(const EvalHooks& new_hooks) { hooks = new_hooks; }

}  // namespace brazen
