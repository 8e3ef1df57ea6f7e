// A launch costs the host longer than most of a decoding step's kernels run. So launches are held
// back in runs, and a run whose kernels have come in that order before is replayed as a graph.

#include "cuda/launch/queue.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <unordered_map>

#include "core/error.h"
#include "core/runtime/timeline.h"
#include "cuda/device/driver.h"
#include "cuda/launch/graph.h"

namespace brazen::cuda {
namespace {

/// Runs start short, since the GPU may be idle, and double.
constexpr size_t kFirstRun = 2;
constexpr size_t kLongestRun = 128;
constexpr size_t kShortestGraph = 8;
/// Making a graph costs about as much as launching its kernels this often.
constexpr int kSightingsBeforeGraph = 3;
constexpr size_t kMaxRuns = 512;

void launch_each(const LaunchList& list, CUstream stream) {
  for (size_t i = 0; i < list.size(); ++i) {
    void* first = const_cast<std::byte*>(list.arguments(i).data());
    check(launch_now(list.call(i), &first, stream), "Launching a kernel");
  }
}

class Queue {
 public:
  static Queue& instance() {
    static Queue& only = *new Queue;  // Never destroyed: threads may outlive main.
    return only;
  }

  void add(const KernelCall& call, std::span<const std::byte> arguments, bool prefetches) {
    const std::lock_guard guard(lock_);
    if (prefetches) prefetcher_ = held_.size();
    held_.add(call, arguments);
    if (held_.size() < run_length_) return;
    submit();
    ++position_;
    run_length_ = std::min(2 * run_length_, kLongestRun);
  }

  void announce(const Upcoming& upcoming) {
    const std::lock_guard guard(lock_);
    if (prefetcher_)
      std::memcpy(held_.start_of_arguments(*prefetcher_), &upcoming, sizeof(upcoming));
  }

  void flush() {
    const std::lock_guard guard(lock_);
    submit();
    position_ = 0;
    run_length_ = kFirstRun;
  }

 private:
  struct Run {
    int sightings = 0;
    uint64_t last_seen = 0;
    std::optional<Graph> graph;
  };

  /// The arrays that the launches were for count as computed already, so a failure is final.
  void submit() {
    if (!failure_.empty()) throw std::runtime_error(failure_);
    if (held_.size() == 0) return;
    const timeline::Span span("launch", [&] { return cat(held_.size(), " kernels"); });
    try {
      activate();
      if (held_.size() < kShortestGraph || !replay()) launch_each(held_, gpu().queue);
    } catch (const std::runtime_error& error) {
      failure_ = error.what();
      throw;
    }
    held_.clear();
    prefetcher_.reset();
  }

  bool replay() {
    Run& run = run_for_held();
    if (++run.sightings < kSightingsBeforeGraph) return false;
    try {
      if (!run.graph || !run.graph->fits(held_)) run.graph.emplace(held_);
      run.graph->launch(held_, gpu().queue);
      return true;
    } catch (const std::runtime_error&) {
      run = {};  // Such as for lack of memory. Plain launches need none.
      return false;
    }
  }

  /// A model's layers have the same kernels but other weights, so a run's position counts too.
  Run& run_for_held() {
    constexpr uint64_t kMixer = 0x9e3779b97f4a7c15;
    uint64_t key = position_;
    for (size_t i = 0; i < held_.size(); ++i) {
      key = std::rotl(key * kMixer, 31) + reinterpret_cast<uint64_t>(held_.call(i).function);
    }
    if (runs_.size() == kMaxRuns && !runs_.contains(key)) {
      runs_.erase(std::ranges::min_element(
          runs_, {}, [](const auto& entry) { return entry.second.last_seen; }));
    }
    Run& run = runs_[key];
    run.last_seen = ++clock_;
    return run;
  }

  std::mutex lock_;
  LaunchList held_;
  std::optional<size_t> prefetcher_;
  size_t run_length_ = kFirstRun;
  uint64_t position_ = 0;  // Runs since the last flush.
  uint64_t clock_ = 0;
  std::unordered_map<uint64_t, Run> runs_;
  std::string failure_;
};

}  // namespace

CUresult launch_now(const KernelCall& call, void** arguments, CUstream stream) {
  CUlaunchAttribute overlap = {CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION};
  overlap.value.programmaticStreamSerializationAllowed = 1;
  const CUlaunchConfig config = {
      call.grid[0],  call.grid[1],      call.grid[2], call.block[0], call.block[1],
      call.block[2], call.shared_bytes, stream,       &overlap,      call.overlaps ? 1U : 0U};
  return BRAZEN_SYMBOL(driver(), cuLaunchKernelEx)(&config, call.function, arguments, nullptr);
}

void enqueue(const KernelCall& call, std::span<const std::byte> arguments, bool prefetches) {
  Queue::instance().add(call, arguments, prefetches);
}

void announce(const Upcoming& upcoming) { Queue::instance().announce(upcoming); }

CUstream queue() {
  activate();
  Queue::instance().flush();
  return gpu().queue;
}

void finish_queue() { BRAZEN_DRIVER(cuStreamSynchronize, queue()); }

}  // namespace brazen::cuda
