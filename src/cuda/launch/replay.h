#pragma once

// Runs a schedule's steps again from a record of what their launchers did.

#include <memory>
#include <vector>

#include "core/runtime/backend.h"
#include "cuda/kernels/upcoming.h"
#include "cuda/launch/command.h"

namespace brazen::cuda {

/// What a launcher asked of its device, and was told. It is good for as long as the answers are the
/// same. Buffers are named by their addresses, and not held.
struct StepRecord {
  struct Allocation {
    std::byte* data;
    int64_t bytes;
  };
  struct Question {
    const std::byte* buffer;
    bool is_settled;
  };
  struct Output {
    bool is_fresh;
    int32_t source;  ///< The allocation, or else the input, whose buffer it has.
    std::byte* data;
    Strides strides;
  };

  // What each replay reads comes first.
  bool is_whole = false;  ///< The launcher did nothing else.
  uint32_t settled = 0;   ///< A bit for each input that it found settled.
  uint32_t unsettled = 0;
  uint64_t upcoming_version = 0;  ///< 0 if it announced nothing.
  std::vector<Command> commands;
  SmallVector<Allocation, 1> allocations;
  SmallVector<Output, 1> outputs;
  SmallVector<Task::Donation, 2> donations;
  Upcoming upcoming;
  std::vector<Question> questions;  ///< While it is being recorded.
};

/// That of the launcher that this thread is running, if its step is to be replayed.
inline constinit thread_local StepRecord* recording = nullptr;

/// While this thread runs a step of a schedule that repeats, whether that schedule has called
/// `keep_buffers`.
inline constinit thread_local bool* keeps_buffers = nullptr;

/// For a launcher whose schedule is a step of serving. Giving a buffer back to the driver's pool
/// ends a graph, and its launcher is never replayed. From now on, the allocator keeps more of this
/// schedule's buffers to itself.
inline void keep_buffers() {
  if (keeps_buffers != nullptr) *keeps_buffers = true;
}

std::unique_ptr<Replay> make_replay(size_t steps);

}  // namespace brazen::cuda
