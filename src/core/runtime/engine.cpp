// Evaluates: on the calling thread for `eval`, and on a device's background thread for
// `async_eval`. A device runs one evaluation at a time, since each kernel uses all of it anyway.

#include "core/runtime/engine.h"

#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <mutex>
#include <system_error>
#include <thread>

#include "brazen/eval.h"
#include "core/memory/file_mapping.h"
#include "core/memory/placement.h"
#include "core/runtime/eval_lock.h"
#include "core/runtime/interrupt.h"

namespace brazen {
namespace {

// Callers need only a few jobs of lead, and a loop that never reads its results must not queue
// graphs without bound.
constexpr size_t kMaxQueuedJobs = 64;

// The accelerator is given no more than twice this many steps ahead, since what it has
// been given cannot be interrupted.
constexpr size_t kStepsInBatch = 2048;

/// Held while a graph is captured, which marks its nodes, by a thread that has an eval lock.
constinit std::mutex graph_lock;

/// An evaluation that has given up its eval locks half way. Whoever takes one of them suspends it.
/// It does not do so itself, since it could not go on: the rest would get a new schedule, with
/// other fusions to compile, each time that the pause fell elsewhere.
struct Paused {
  Evaluation* evaluation;
  DeviceSet devices;
};

/// Guarded by `graph_lock`. A forked child inherits it.
std::vector<Paused>& paused() {
  static auto& list = *new std::vector<Paused>;
  return list;
}

/// The caller has `graph_lock`.
void suspend_paused(DeviceSet devices) {
  std::erase_if(paused(), [&](const Paused& each) {
    if ((each.devices & devices) != 0) each.evaluation->suspend();
    return (each.devices & devices) != 0;
  });
}

/// Lets the host poll, and others evaluate. False if the arrays must be captured again.
bool pause(Evaluation& evaluation, EvalLock& lock) {
  try {
    evaluation.flush();
  } catch (...) {
    evaluation.suspend();
    throw;
  }
  std::unique_lock guard(graph_lock);
  paused().push_back({&evaluation, lock.devices()});
  guard.unlock();
  try {
    if (!lock.pause()) return false;
  } catch (...) {
    suspend_paused_evaluations(lock.devices());
    throw;
  }
  guard.lock();
  return std::erase_if(paused(),
                       [&](const Paused& each) { return each.evaluation == &evaluation; }) > 0;
}

/// Keeps the error that a job is handling, for `synchronize`.
void keep_failure(const Job& job, uint64_t sequence) {
  Engine& state = engine();
  const std::lock_guard guard(state.lock);
  if (state.should_drop(job) || state.failures.size() == kMaxQueuedJobs) return;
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

/// Runs one step, of a job or else of a caller. False if the arrays must be captured again.
bool advance(Evaluation& evaluation, const Job* job) {
  const auto note_step = [&] {
    forget_failure(evaluation.last_sequence());
    if (const uint64_t batch = evaluation.last_batch(); batch != 0) {
      engine().last_batch.store(batch, std::memory_order_relaxed);
    }
  };
  bool can_go_on = false;
  try {
    can_go_on = evaluation.advance();
  } catch (...) {
    note_step();
    if (job != nullptr) keep_failure(*job, evaluation.last_sequence());
    throw;
  }
  note_step();
  return can_go_on;
}

/// Cuts what one evaluation queues on the accelerator into batches.
class Batches {
 public:
  /// After each step.
  void note(Evaluation& evaluation) {
    last_used_ = std::max(last_used_, evaluation.last_batch());
    if (++steps_ % kStepsInBatch != 0 || last_used_ == last_closed_) return;
    try {
      const uint64_t previous = last_closed_;
      close();
      wait_for_batch(previous);
    } catch (...) {
      evaluation.suspend();
      throw;
    }
  }

  void close() {
    if (std::exchange(last_closed_, last_used_) != last_used_) accelerator().close_batch();
  }

 private:
  size_t steps_ = 0;
  uint64_t last_used_ = 0, last_closed_ = 0;
};

/// The devices of those arrays that are still to be computed.
DeviceSet pending_devices(std::span<const array> arrays) {
  DeviceSet devices = 0;
  for (const array& a : arrays) {
    if (!a.is_available()) devices |= set_of(a.node()->stream.device.type);
  }
  return devices;
}

/// Captures what the arrays need, and takes any further eval lock that this calls for.
///
/// All ranks must agree on the order of collectives. So an evaluation that has one comes after all
/// older jobs, which a caller otherwise overtakes, and has every device to itself. One that writes
/// pages comes after them too, since they may hold its pools.
Evaluation& capture(std::span<const array> arrays, EvalLock& lock) {
  for (bool is_in_order = false;;) {
    Evaluation& evaluation = lock.executor().evaluation;
    std::unique_lock guard(graph_lock);
    suspend_paused(lock.devices());
    bool is_captured = evaluation.capture(arrays, lock.devices());
    guard.unlock();
    const bool communicates = is_captured && evaluation.communicates();
    if (lock.job() != nullptr) lock.job()->communicates = communicates;
    const bool is_local = is_captured && !communicates;
    const bool keeps_order = communicates || (is_captured && evaluation.writes_pages());
    if (keeps_order && !std::exchange(is_in_order, true)) is_captured = lock.await_older_jobs();
    if (is_local && is_captured) return evaluation;
    if (is_local) continue;
    if (lock.extend_to_all_devices() && is_captured) return evaluation;
  }
}

/// Gives up the lock now and then. Gives false if its job was dropped, or if it has a collective
/// while others are owed, unless it `repays` those.
bool run(std::span<const array> arrays, EvalLock& lock, bool repays = false) {
  const Engine& state = engine();
  const Job* const job = lock.job();
  const ReadingScope reading;
  Batches batches;
  for (bool is_stale = true; std::exchange(is_stale, false);) {
    Evaluation& evaluation = capture(arrays, lock);
    if (evaluation.communicates() && !repays && !state.owed.empty()) return false;
    auto last_pause = evaluation.step_count() > 1 ? coarse_time() : std::chrono::nanoseconds();
    while (!is_stale && !evaluation.is_done()) {
      if (job != nullptr && state.should_drop(*job)) {
        evaluation.suspend();
        return false;
      }
      is_stale = !advance(evaluation, job);
      batches.note(evaluation);
      if (is_stale || evaluation.is_done()) break;
      if ((job == nullptr || lock.is_wanted()) && coarse_time() - last_pause > kPollInterval) {
        is_stale = !pause(evaluation, lock);
        last_pause = coarse_time();
      }
    }
  }
  batches.close();
  return true;
}

void run_job(Job& job, DeviceType device) {
  EvalLock lock(set_of(device) | pending_devices(job.outputs), job);
  bool done = false;
  try {
    done = run(job.outputs, lock);
  } catch (...) {  // NOLINT(bugprone-empty-catch): `advance` has kept it
  }
  if (!done && job.communicates) engine().owed.push_back(job.outputs);
  for (const array& output : job.outputs) --output.node()->queued;
  job.outputs.clear();  // Before the next capture, whose donations these handles would prevent.
}

Executor& executor_of(DeviceType device) { return engine().executors[static_cast<int>(device)]; }

[[noreturn]] void serve(DeviceType device) {
  pthread_setname_np(pthread_self(), device == DeviceType::cpu ? "brazen-eval" : "brazen-eval-gpu");
  drops_errors = true;
  Executor& executor = executor_of(device);
  std::unique_lock guard(engine().lock);
  while (true) {
    executor.has_job.wait(guard, [&] { return !executor.jobs.empty(); });
    Job& job = executor.jobs.front();
    guard.unlock();
    run_job(job, device);
    guard.lock();
    executor.jobs.pop_front();
    engine().changed.notify_all();
  }
}

void drop_private_jobs() {
  Engine& state = engine();
  const std::lock_guard guard(state.lock);
  state.unwanted = state.submitted;
}

/// False if the system has no thread to spare.
bool start_thread(DeviceType device) {
  try {
    std::thread(serve, device).detach();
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
void launch(std::span<const array> arrays, const GilScope& caller) {
  const auto in_background = [](const array& a) {
    return a.node()->queued > 0 && !a.is_available();
  };
  if (std::ranges::any_of(arrays, in_background)) {
    std::unique_lock guard(engine().lock);
    engine().wait(guard, &caller, [&] { return std::ranges::none_of(arrays, in_background); });
  }
  const DeviceSet devices = pending_devices(arrays);
  if (devices == 0) return;
  EvalLock lock(devices, caller);
  if (run(arrays, lock)) return;
  for (const Arrays& job : std::exchange(engine().owed, {})) run(job, lock, /*repays=*/true);
  run(arrays, lock, /*repays=*/true);
}

uint64_t last_batch(std::span<const array> arrays) {
  uint64_t batch = 0;
  for (const array& a : arrays) batch = std::max(batch, a.node()->batch);
  return batch;
}

}  // namespace

void suspend_paused_evaluations(DeviceSet devices) {
  const std::lock_guard guard(graph_lock);
  suspend_paused(devices);
}

void evaluate(std::span<const array> arrays) {
  const bool pending = needs_work("eval", arrays);
  if (!pending && is_ready(last_batch(arrays))) return;
  const GilScope caller;
  if (pending) launch(arrays, caller);
  wait_for_batch(last_batch(arrays), [&] { caller.poll(); });
}

void eval(const Arrays& arrays) { evaluate(arrays); }

void async_eval(const Arrays& arrays) {
  if (!needs_work("async_eval", arrays)) return;
  Engine& state = engine();
  const bool uses_gpu = (pending_devices(arrays) & set_of(DeviceType::gpu)) != 0;
  const DeviceType device = uses_gpu ? DeviceType::gpu : DeviceType::cpu;
  Executor& executor = executor_of(device);
  const auto has_room = [&] { return executor.jobs.size() < kMaxQueuedJobs; };
  std::optional<GilScope>
      caller;  // Outlives the lock, since leaving may wait for an interpreter's.
  std::unique_lock guard(state.lock);
  if (!has_room()) {
    guard.unlock();
    caller.emplace();
    guard.lock();
    state.wait(guard, &*caller, has_room);
  }
  executor.has_thread = executor.has_thread || start_thread(device);
  if (!executor.has_thread) {
    guard.unlock();
    caller.reset();
    return evaluate(arrays);
  }
  executor.jobs.push_back({arrays, state.submitted + 1});
  ++state.submitted;
  for (const array& output : arrays) ++output.node()->queued;
  executor.has_job.notify_one();
}

void synchronize() {
  const GilScope caller;
  Engine& state = engine();
  state.drain(&caller);
  std::unique_lock guard(state.lock);
  const auto failures = std::exchange(state.failures, {});
  guard.unlock();
  wait_for_batch(state.last_batch, [&] { caller.poll(); });
  if (!failures.empty()) std::rethrow_exception(failures.begin()->second);
}

void wind_down() {
  drop_private_jobs();
  synchronize();
}

}  // namespace brazen
