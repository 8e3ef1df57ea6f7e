#pragma once

#include <algorithm>
#include <cstdint>

namespace brazen::cpu {

/// How many threads run kernels, the calling one included: BRAZEN_THREADS, or else what the
/// affinity mask and the cgroup's quota allow.
int thread_count();

/// This thread's number in [0, thread_count()) while it runs a task. The caller's is 0.
int thread_index();

/// Runs `body(context, i)` for each i in [0, count), handing out tasks in order as threads come
/// free. The first exception is rethrown. Called from inside a task, it runs on that thread alone.
void run_tasks(int64_t count, void (*body)(const void* context, int64_t task), const void* context);

/// Throws if the kernel is to stop, as after Ctrl-C. `run_tasks` calls it, and so should any other
/// loop over long tasks.
void between_tasks();

/// Runs `body(i)` for each i in [0, count) on the pool.
template <class Body>
void parallel_tasks(int64_t count, const Body& body) {
  run_tasks(
      count, [](const void* context, int64_t i) { (*static_cast<const Body*>(context))(i); },
      &body);
}

/// Cheap elements that repay handing work to another thread: a few microseconds' worth.
inline constexpr int64_t kGrain = 16384;

/// The `grain` for items that each cost as much as `cost` cheap elements.
inline int64_t grain_for(int64_t cost) {
  return std::max<int64_t>(1, kGrain / std::max<int64_t>(1, cost));
}

/// Runs `body(begin, end)` over pieces of [0, count). Each begins at a multiple of `grain`.
template <class Body>
void parallel_for(int64_t count, int64_t grain, const Body& body) {
  if (count <= 0) return;
  if (count < 2 * grain) return body(int64_t{0}, count);
  // Several pieces for each thread, so that one that is descheduled delays little.
  const int64_t wanted = int64_t{4} * thread_count();
  constexpr int64_t kMostGrains = 1024;  // Only between pieces can a kernel be interrupted.
  const int64_t grains = (count + grain - 1) / grain;
  const int64_t piece = std::min((grains + wanted - 1) / wanted, kMostGrains) * grain;
  parallel_tasks((count + piece - 1) / piece,
                 [&](int64_t i) { body(i * piece, std::min(count, (i + 1) * piece)); });
}

}  // namespace brazen::cpu
