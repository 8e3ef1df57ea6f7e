#pragma once

#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "cuda/kernels/upcoming.h"
#include "cuda/launch/graph.h"

namespace brazen::cuda {

/// The CUDA graphs of one schedule. Its launches are cut into segments, so that the GPU starts
/// early.
class ScheduleGraphs {
 public:
  /// Starts a run, and drops the graphs that recent runs have not used.
  void begin();
  /// Launches a segment as a graph and gives true, unless it is too short or too new for one.
  /// `first` is its place among the run's launches.
  bool launch(size_t first, Commands commands, CUstream stream);

 private:
  struct Segment {
    uint64_t kernels = 0;  ///< A hash.
    int sightings = 0;
    uint64_t last_run = 0;
    std::optional<Graph> graph;
  };

  std::map<std::pair<size_t, size_t>, Segment>
      segments_;  ///< By their first launch and their size.
  uint64_t run_ = 0;
};

/// A device's stream, and the launches that are held back from it. Any thread may flush it.
class LaunchQueue {
 public:
  /// A launch may be held back until the next `flush`, so it must be one that the driver accepts.
  void add(const KernelCall& call, std::span<const std::byte> arguments);
  /// The same between `begin` and `end`, for commands that stay in place until then. It first
  /// announces `upcoming`, unless its version is 0.
  void add(std::span<Command> commands, const Upcoming& upcoming, uint64_t upcoming_version);
  /// Holds back a call that waits for the compiler, and all that follows it, until the next
  /// `flush`. So launchers go on meanwhile, and find the other kernels to compile.
  void add_wait(LibraryCall call, bool launches);
  /// For a call that frees memory. It is held back if a wait is held, and little such memory is.
  void release(const LibraryCall& call, int64_t bytes);
  /// Flushes, and then calls.
  void run(const LibraryCall& call);
  /// Gives `upcoming` to the last launch that `prefetches`, if that is still held back.
  void announce(const Upcoming& upcoming);
  void flush();

  /// The launches between these are one run of the schedule that the graphs belong to.
  void begin(ScheduleGraphs& graphs);
  void end();

 private:
  Command& next_copy();
  void hold(Command& command);
  void settle_prefetcher();
  void submit(size_t shortest_graph = 0);

  std::mutex lock_;
  std::vector<Command*> held_;
  std::deque<Command> copies_;  // The first are those in `held_` that have no other owner.
  size_t copy_count_ = 0;
  Command* prefetcher_ = nullptr;  // It is held, and has not been told of an Upcoming.
  ScheduleGraphs* graphs_ = nullptr;
  size_t submitted_ = 0;  // In this run.
  bool holds_wait_ = false;
  size_t other_calls_ = 0;  // Those held that launch no kernel.
  int64_t held_bytes_ = 0;  // That held calls will free.
  std::string failure_;
};

}  // namespace brazen::cuda
