#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "cuda/kernels/upcoming.h"
#include "cuda/launch/graph.h"

namespace brazen::cuda {

/// The CUDA graphs of one schedule. Its launches are cut into segments, so that the GPU starts early.
class ScheduleGraphs {
 public:
  /// Starts a run, and drops the graphs that recent runs have not used.
  void begin();
  /// Launches a segment as a graph and gives true, unless it is too short or too new for one.
  /// `first` is its place among the run's launches. The list is then left with others in it.
  bool launch(size_t first, LaunchList& list, CUstream stream);

 private:
  struct Segment {
    uint64_t kernels = 0;  ///< A hash.
    int sightings = 0;
    uint64_t last_run = 0;
    std::optional<Graph> graph;
  };

  std::map<std::pair<size_t, size_t>, Segment> segments_;  ///< By their first launch and their size.
  uint64_t run_ = 0;
};

/// A device's stream, and the launches that are held back from it. Any thread may flush it.
class LaunchQueue {
 public:
  /// A launch may be held back until the next `flush`, so it must be one that the driver accepts.
  void add(const KernelCall& call, std::span<const std::byte> arguments);
  void add(const LaunchList& list);
  /// Flushes, and then calls.
  void run(const LibraryCall& call);
  /// Gives `upcoming` to the last launch that `prefetches`, if that is still held back.
  void announce(const Upcoming& upcoming);
  void flush();

  /// The launches between these are one run of the schedule that the graphs belong to.
  void begin(ScheduleGraphs& graphs);
  void end();

 private:
  void after_adding();
  void submit();

  std::mutex lock_;
  LaunchList held_;
  std::optional<size_t> prefetcher_;
  ScheduleGraphs* graphs_ = nullptr;
  size_t submitted_ = 0;  // In this run.
  std::string failure_;
};

}  // namespace brazen::cuda
