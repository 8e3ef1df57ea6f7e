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
/// Kernels take about as long for this much of a temporary as the host takes for a launch. So the
/// few that come before a large one is freed, as in training, gain nothing from a graph.
constexpr int64_t kBytesForALaunch = int64_t{1} << 20;
/// Making a graph costs about as much as launching its kernels three times. A schedule's first run
/// is not seen here.
constexpr int kSightingsBeforeGraph = 2;
constexpr uint64_t kRunsKept = 16;
/// Outside graphs, launches wait only so that `announce` can reach them.
constexpr size_t kLooseLaunches = 4;
/// While the compiler works, freed memory cannot be used again. At most one part in this many
/// waits.
constexpr int64_t kHeldShare = 16;

/// Segments start short, since the GPU may be idle. They end at fixed places, so a flush by another
/// thread spoils only one.
bool ends_segment(size_t launches) { return launches == 16 || launches % 512 == 128; }

uint64_t hash_of_kernels(Commands commands) {
  constexpr uint64_t kMixer = 0x9e3779b97f4a7c15;
  uint64_t hash = 0;
  for (const Command* command : commands) {
    hash = std::rotl(hash * kMixer, 31) + reinterpret_cast<uint64_t>(command->callee());
  }
  return hash;
}

void tell(Command& prefetcher, const Upcoming& upcoming, uint64_t version) {
  if (std::exchange(prefetcher.upcoming_version, version) == version) return;
  std::memcpy(prefetcher.arguments.data(), &upcoming, sizeof(upcoming));
  prefetcher.version = next_version();
}

}  // namespace

void ScheduleGraphs::begin() {
  if (++run_ % kRunsKept != 0) return;
  std::erase_if(segments_,
                [&](const auto& each) { return each.second.last_run + kRunsKept < run_; });
}

bool ScheduleGraphs::launch(size_t first, Commands commands, CUstream stream) {
  if (commands.size() < kShortestGraph || !Graph::is_available()) return false;
  Segment& segment = segments_[{first, commands.size()}];
  segment.last_run = run_;
  try {
    if (!segment.graph || !segment.graph->launch(commands, stream)) {
      const uint64_t kernels = hash_of_kernels(commands);
      if (std::exchange(segment.kernels, kernels) != kernels) segment.sightings = 0;
      if (++segment.sightings < kSightingsBeforeGraph) return false;
      const timeline::Span span("make a graph", [&] { return cat(commands.size(), " kernels"); });
      segment.graph.emplace(commands).launch(commands, stream);
    }
    segment.sightings = 0;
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
  Command& copy = next_copy();
  copy.assign(call, arguments);
  hold(copy);
}

void LaunchQueue::add_wait(LibraryCall call, bool launches) {
  const std::lock_guard guard(lock_);
  Command& copy = next_copy();
  copy.assign(std::move(call));
  holds_wait_ = true;
  other_calls_ += launches ? 0 : 1;
  hold(copy);
}

Command& LaunchQueue::next_copy() {
  if (copy_count_ == copies_.size()) copies_.emplace_back();
  return copies_[copy_count_++];
}

void LaunchQueue::add(std::span<Command> commands, const Upcoming& upcoming,
                      uint64_t upcoming_version) {
  const std::lock_guard guard(lock_);
  if (upcoming_version != 0 && prefetcher_ != nullptr) {
    tell(*std::exchange(prefetcher_, nullptr), upcoming, upcoming_version);
  }
  for (Command& command : commands) hold(command);
}

void LaunchQueue::hold(Command& command) {
  if (!failure_.empty()) throw std::runtime_error(failure_);
  held_.push_back(&command);
  if (command.call.prefetches) {
    settle_prefetcher();
    prefetcher_ = &command;
  }
  const bool is_full = graphs_ != nullptr && Graph::is_available()
                           ? ends_segment(submitted_ + held_.size())
                           : held_.size() >= kLooseLaunches;
  if (is_full && !holds_wait_) submit();
}

/// It must not keep what it was told in an earlier run, since those weights may be gone.
void LaunchQueue::settle_prefetcher() {
  if (prefetcher_ != nullptr) tell(*std::exchange(prefetcher_, nullptr), {}, 0);
}

void LaunchQueue::run(const LibraryCall& call) {
  activate();
  const std::lock_guard guard(lock_);
  submit();
  call(gpu().queue);
  ++submitted_;  // As in a replay.
}

void LaunchQueue::release(const LibraryCall& call, int64_t bytes) {
  activate();
  const std::lock_guard guard(lock_);
  if (!holds_wait_ || held_bytes_ + bytes > gpu().memory_bytes / kHeldShare) {
    submit(static_cast<size_t>(bytes / kBytesForALaunch));
    return call(gpu().queue);
  }
  held_bytes_ += bytes;
  ++other_calls_;
  Command& copy = next_copy();
  copy.assign(call);
  hold(copy);
}

void LaunchQueue::announce(const Upcoming& upcoming) {
  const std::lock_guard guard(lock_);
  if (prefetcher_ != nullptr) tell(*std::exchange(prefetcher_, nullptr), upcoming, next_version());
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
void LaunchQueue::submit(size_t shortest_graph) {
  if (!failure_.empty()) throw std::runtime_error(failure_);
  const size_t count = held_.size();
  if (count == 0) return;
  const timeline::Span span("launch", [&] { return cat(count - other_calls_, " kernels"); });
  settle_prefetcher();
  try {
    activate();
    CUstream stream = gpu().queue;
    if (graphs_ == nullptr || holds_wait_ || count < shortest_graph ||
        !graphs_->launch(submitted_, held_, stream)) {
      for (const Command* command : held_) command->run(stream);
    }
  } catch (const std::exception& error) {
    failure_ = error.what();
    throw;
  }
  submitted_ += count;
  held_.clear();
  copy_count_ = 0;
  holds_wait_ = false;
  held_bytes_ = 0;
  other_calls_ = 0;
}

}  // namespace brazen::cuda
