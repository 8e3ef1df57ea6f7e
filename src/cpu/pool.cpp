#include "cpu/pool.h"

#include <pthread.h>
#include <sched.h>
#include <sys/sysinfo.h>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <chrono>
#include <condition_variable>
#include <csignal>
#include <cstdlib>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

#include "core/error.h"
#include "core/runtime/interrupt.h"
#include "core/system/cgroup.h"
#include "core/system/cores.h"
#include "core/system/fork.h"

namespace brazen::cpu {
namespace {

using Clock = std::chrono::steady_clock;
// Outlasts the gaps between one token's kernels; waking a sleeper takes about 50 microseconds.
constexpr auto kSpinTime = std::chrono::microseconds(1000);
constexpr int kMaxThreads = 1024;

constinit thread_local int own_index = 0;

/// Spins until `done()`, or for kSpinTime. It yields often, because with more threads than cores
/// the one being waited for may need this core.
template <class Predicate>
bool spin_until(const Predicate& done) {
  Clock::time_point deadline;
  for (bool first = true;; first = false) {
    for (int i = 0; i < 256; ++i) {
      if (done()) return true;
#ifdef __x86_64__
      __builtin_ia32_pause();
#elif defined(__aarch64__)
      asm volatile("isb");  // Most cores take `yield` for no instruction at all.
#endif
    }
    if (first) deadline = Clock::now() + kSpinTime;
    if (Clock::now() > deadline) return false;
    std::this_thread::yield();
  }
}

const Cores& cores() {
  static const Cores& instance = *new Cores;  // Never destroyed, like the threads that use it.
  return instance;
}

/// Keeps the threads on different cores. Linux often starts or wakes a thread beside the one that
/// asked, and can take a second to move it. Pinning would go wrong beside other busy programs, so a
/// thread that shares a core only steps off it, and is then free again.
class Placement {
 public:
  void note(int index) {
    const int core = cores().core_of(sched_getcpu());
    if (places_[index].load(std::memory_order_relaxed) != core) {
      places_[index].store(core, std::memory_order_relaxed);
    }
  }

  /// Of two threads on one core, the one with the higher index moves.
  void spread(int index) {
    note(index);
    const int own = places_[index].load(std::memory_order_relaxed);
    const auto is_own = [own](const std::atomic<int>& other) { return other == own; };
    if (std::none_of(places_.begin(), places_.begin() + index, is_own)) return;

    thread_local Clock::time_point last_try;
    if (Clock::now() - last_try < kRetryTime) return;
    last_try = Clock::now();
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof(allowed), &allowed) != 0) return;
    const cpu_set_t unused = cores().apart_from(allowed, {places_.begin(), places_.end()});
    if (CPU_COUNT(&unused) == 0 || sched_setaffinity(0, sizeof(unused), &unused) != 0) return;
    sched_setaffinity(0, sizeof(allowed), &allowed);
    note(index);
  }

 private:
  // A move costs some tens of microseconds, so this bounds what fighting the scheduler can waste.
  static constexpr auto kRetryTime = std::chrono::milliseconds(5);

  struct Place : std::atomic<int> {
    Place() : std::atomic<int>(-1) {}
  };
  std::vector<Place> places_ = std::vector<Place>(thread_count());
};

/// A job is a count of tasks, which threads claim one by one. The caller waits only for tasks that
/// were claimed, never for a worker to turn up.
class Pool {
 public:
  using Body = void (*)(const void*, int64_t);

  /// Runs the tasks from `first` on. False if another job is running, and nothing was done.
  bool try_run(int64_t first, int64_t count, Body body, const void* context) {
    if (busy_.load(std::memory_order_relaxed)) return false;
    if (busy_.exchange(true, std::memory_order_acquire)) return false;
    if (!std::exchange(started_, true)) start_workers();
    placement_.note(0);
    body_ = body;
    context_ = context;
    count_ = count;
    unfinished_.store(count - first, std::memory_order_relaxed);
    unclaimed_.store(count - first);
    if (sleepers_.load() > 0) wake(work_);

    run_claimed_tasks(true);
    const auto finished = [this] { return unfinished_.load() == 0; };
    if (!spin_until(finished)) sleep_until(done_, caller_sleeps_, finished);

    const std::exception_ptr error = std::exchange(error_, nullptr);
    failed_.store(false, std::memory_order_relaxed);
    busy_.store(false, std::memory_order_release);
    if (error) std::rethrow_exception(error);
    return true;
  }

  bool has_failed() const { return failed_.load(std::memory_order_relaxed); }

 private:
  void start_workers() {
    // Signals are for the program's own threads, but a fault in a mapped file needs its handler.
    sigset_t all;
    sigset_t previous;
    sigfillset(&all);
    sigdelset(&all, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    try {
      for (int index = 1; index < thread_count(); ++index) {
        std::thread([this, index] { serve(index); }).detach();
      }
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): fewer threads will do
    }
    pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  }

  [[noreturn]] void serve(int index) {
    pthread_setname_np(pthread_self(), "brazen-pool");
    own_index = index;
    const auto has_work = [this] { return unclaimed_.load() > 0; };
    while (true) {
      if (!spin_until(has_work)) sleep_until(work_, sleepers_, has_work);
      placement_.spread(index);
      run_claimed_tasks(false);
    }
  }

  void run_claimed_tasks(bool is_caller) {
    int64_t left = unclaimed_.load(std::memory_order_relaxed);
    while (left > 0) {
      if (!unclaimed_.compare_exchange_weak(left, left - 1, std::memory_order_acquire)) continue;
      // The job cannot end while this task is unfinished, so its fields are safe to read.
      try {
        if (!has_failed()) {
          if (is_caller) check_interrupt();
          body_(context_, count_ - left);
        }
      } catch (...) {
        if (!failed_.exchange(true)) error_ = std::current_exception();
      }
      if (unfinished_.fetch_sub(1) == 1 && caller_sleeps_.load() > 0) wake(done_);
      left = unclaimed_.load(std::memory_order_relaxed);
    }
  }

  template <class Predicate>
  void sleep_until(std::condition_variable& signal, std::atomic<int>& count,
                   const Predicate& done) {
    std::unique_lock guard(lock_);
    ++count;
    signal.wait(guard, done);
    --count;
  }

  void wake(std::condition_variable& signal) {
    // A sleeper that has counted itself holds the lock until it is really waiting.
    {
      const std::lock_guard guard(lock_);
    }
    signal.notify_all();
  }

  // What idle workers poll has a cache line to itself, with the job that they then read.
  alignas(64) std::atomic<int64_t> unclaimed_{0};
  Body body_ = nullptr;
  const void* context_ = nullptr;
  int64_t count_ = 0;
  std::atomic<bool> failed_{false};

  alignas(64) std::atomic<int64_t> unfinished_{0};

  alignas(64) std::atomic<bool> busy_{false};
  bool started_ = false;
  std::exception_ptr error_;

  alignas(64) std::atomic<int> sleepers_{0};
  std::atomic<int> caller_sleeps_{0};
  std::mutex lock_;
  std::condition_variable work_, done_;

  alignas(64) Placement placement_;
};

// Never destroyed, since its threads outlive static destructors.
constinit Pool* current = nullptr;

Pool& pool() {
  [[maybe_unused]] static const Pool* const first = current = new Pool;
  return *current;
}

/// A forked child has no workers.
void start_over() {
  if (current != nullptr) current = new Pool;
}

const RegisterForkHandlers kFork(ForkRank::thread_pool, {.child = start_over});

/// The number that a variable holds, or 0 if it is not set.
int count_in(const char* variable) {
  const char* setting = std::getenv(variable);
  if (setting == nullptr || *setting == '\0') return 0;
  const std::string_view text = setting;
  int count = 0;
  const char* end = std::from_chars(text.begin(), text.end(), count).ptr;
  if (end != text.end() || count < 1 || count > kMaxThreads) {
    fail("threads", variable, " must be a number from 1 to ", kMaxThreads, ", but is '", text,
         "'.");
  }
  return count;
}

int choose_thread_count() {
  if (const int chosen = count_in("BRAZEN_THREADS")) return chosen;
  cpu_set_t allowed = {};
  if (sched_getaffinity(0, sizeof(allowed), &allowed) != 0) {
    for (int processor = 0; processor < get_nprocs(); ++processor) CPU_SET(processor, &allowed);
  }
  // The ranks on one host share its cores. `brazen launch` binds none of them, but mpirun may.
  const int unbound = count_in("BRAZEN_LOCAL_RANKS");
  const int ranks = unbound > 0 ? unbound : std::max(count_in("OMPI_COMM_WORLD_LOCAL_SIZE"), 1);
  return std::min(cores().threads(allowed, cgroup_limits().processors, ranks, unbound == 0),
                  kMaxThreads);
}

}  // namespace

int thread_count() {
  static const int count = choose_thread_count();
  return count;
}

int thread_index() { return own_index; }

void between_tasks() {
  if (own_index == 0) return check_interrupt();
  if (pool().has_failed()) fail<std::runtime_error>("eval", "Another task has failed.");
}

void run_tasks(int64_t count, void (*body)(const void* context, int64_t task),
               const void* context) {
  // The GPU's executor uses the pool too, as to read a file. So a job that finds it busy starts
  // alone, and keeps asking.
  for (int64_t task = 0; task < count; ++task) {
    const bool wants_help = count - task > 1 && thread_count() > 1;
    if (wants_help && pool().try_run(task, count, body, context)) return;
    if (task > 0) between_tasks();
    body(context, task);
  }
}

}  // namespace brazen::cpu
