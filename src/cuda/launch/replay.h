#pragma once

// Runs a schedule's steps again from a record of what their launchers did.

#include <memory>
#include <optional>

#include "core/runtime/backend.h"
#include "cuda/kernels/upcoming.h"
#include "cuda/launch/launch_list.h"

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
    int32_t input = -1;
  };
  struct Output {
    bool is_fresh;
    int32_t source;  ///< The allocation, or else the input, whose buffer it has.
    std::byte* data;
    Strides strides;
  };

  bool is_whole = false;  ///< The launcher did nothing else.
  SmallVector<Task::Donation, 2> donations;
  SmallVector<Allocation, 2> allocations;
  SmallVector<Question, 3> questions;
  SmallVector<Output, 1> outputs;
  std::optional<Upcoming> upcoming;
  LaunchList launches;
};

/// That of the launcher that this thread is running, if its step is to be replayed.
inline constinit thread_local StepRecord* recording = nullptr;

std::unique_ptr<Replay> make_replay(size_t steps);

}  // namespace brazen::cuda
