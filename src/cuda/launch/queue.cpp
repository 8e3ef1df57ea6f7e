// A launch costs the host longer than most of a decoding step's kernels run. So the launches of a
// schedule that repeats are held back, and sent as CUDA graphs.

#include "cuda/launch/queue.h"

#include <bit>
#include <cstring>
#include <stdexcept>

#include "core/error.h"
#include "core/runtime/timeline.h"
#include "cuda/device/driver.h"

namespace brazen::cuda {
namespace {

constexpr size_t kShortestGraph = 4;
/// Making a graph costs about as much as launching its kernels three times. A schedule's first run
/// is not seen here.
constexpr int kSightingsBeforeGraph = 2;
constexpr uint64_t kRunsKept = 16;
/// Outside graphs, launches wait only so that `announce` can reach them.
constexpr size_t kLooseLaunches = 4;

/// Segments start short, since the GPU may be idle. They end at fixed places, so a flush by another
/// thread spoils only one.
bool ends_segment(size_t launches) { return launches == 16 || launches % 512 == 128; }

void launch_each(const LaunchList& list, CUstream stream) {
  for (size_t i = 0; i < list.size(); ++i) {
    if (list.call(i).function == nullptr) {
      list.library(i)(stream);
    } else {
      void* first = const_cast<std::byte*>(list.arguments(i).data());
      check(launch_now(list.call(i), &first, stream), "Launching a kernel");
    }
  }
}

uint64_t hash_of_kernels(const LaunchList& list) {
  constexpr uint64_t kMixer = 0x9e3779b97f4a7c15;
  uint64_t hash = 0;
  for (size_t i = 0; i < list.size(); ++i) {
    const void* callee = list.call(i).function;
    if (callee == nullptr) callee = &list.library(i);
    hash = std::rotl(hash * kMixer, 31) + reinterpret_cast<uint64_t>(callee);
  }
  return hash;
}

}  // namespace

CUresult launch_now(const KernelCall& call, void** arguments, CUstream stream) {
  CUlaunchAttribute overlap = {CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION};
  overlap.value.programmaticStreamSerializationAllowed = 1;
  const CUlaunchConfig config = {
      call.grid[0],  call.grid[1],      call.grid[2], call.block[0], call.block[1],
      call.block[2], call.shared_bytes, stream,       &overlap,      call.overlaps ? 1U : 0U};
  return BRAZEN_SYMBOL(driver(), cuLaunchKernelEx)(&config, call.function, arguments, nullptr);
}

void ScheduleGraphs::begin() {
  if (++run_ % kRunsKept != 0) return;
  std::erase_if(segments_,
                [&](const auto& each) { return each.second.last_run + kRunsKept < run_; });
}

bool ScheduleGraphs::launch(size_t first, LaunchList& list, CUstream stream) {
  if (list.size() < kShortestGraph || !Graph::is_available()) return false;
  Segment& segment = segments_[{first, list.size()}];
  segment.last_run = run_;
  try {
    if (!segment.graph || !segment.graph->fits(list)) {
      const uint64_t kernels = hash_of_kernels(list);
      if (std::exchange(segment.kernels, kernels) != kernels) segment.sightings = 0;
      if (++segment.sightings < kSightingsBeforeGraph) return false;
      const timeline::Span span("make a graph", [&] { return cat(list.size(), " kernels"); });
      segment.graph.emplace(list);
    }
    segment.sightings = 0;
    segment.graph->launch(list, stream);
    return true;
  } catch (const std::runtime_error&) {
    // Such as for lack of memory. Plain launches need none.
    segment.graph.reset();
    segment.sightings = -static_cast<int>(kRunsKept);
    return false;
  }
}

void LaunchQueue::add(const KernelCall& call, std::span<const std::byte> arguments) {
  const std::lock_guard guard(lock_);
  held_.add(call, arguments);
  after_adding();
}

void LaunchQueue::add(const LaunchList& list) {
  const std::lock_guard guard(lock_);
  for (size_t i = 0; i < list.size(); ++i) {
    held_.add(list, i);
    after_adding();
  }
}

void LaunchQueue::after_adding() {
  const size_t count = held_.size();
  if (held_.call(count - 1).prefetches) prefetcher_ = count - 1;
  const bool is_full = graphs_ != nullptr && Graph::is_available()
                           ? ends_segment(submitted_ + count)
                           : count >= kLooseLaunches;
  if (is_full) submit();
}

void LaunchQueue::run(const LibraryCall& call) {
  activate();
  const std::lock_guard guard(lock_);
  submit();
  call(gpu().queue);
  ++submitted_;  // As in a replay.
}

void LaunchQueue::announce(const Upcoming& upcoming) {
  const std::lock_guard guard(lock_);
  if (prefetcher_) std::memcpy(held_.start_of_arguments(*prefetcher_), &upcoming, sizeof(upcoming));
}

void LaunchQueue::flush() {
  const std::lock_guard guard(lock_);
  submit();
}

void LaunchQueue::begin(ScheduleGraphs& graphs) {
  const std::lock_guard guard(lock_);
  submit();
  graphs.begin();
  graphs_ = &graphs;
  submitted_ = 0;
}

void LaunchQueue::end() {
  const std::lock_guard guard(lock_);
  try {
    submit();
  } catch (...) {
    graphs_ = nullptr;
    throw;
  }
  graphs_ = nullptr;
}

/// The arrays that the launches were for count as computed already, so a failure is final.
void LaunchQueue::submit() {
  if (!failure_.empty()) throw std::runtime_error(failure_);
  const size_t count = held_.size();
  if (count == 0) return;
  const timeline::Span span("launch", [&] { return cat(count, " kernels"); });
  try {
    activate();
    CUstream stream = gpu().queue;
    if (graphs_ == nullptr || !graphs_->launch(submitted_, held_, stream))
      launch_each(held_, stream);
  } catch (const std::runtime_error& error) {
    failure_ = error.what();
    throw;
  }
  submitted_ += count;
  held_.clear();
  prefetcher_.reset();
}

}  // namespace brazen::cuda
