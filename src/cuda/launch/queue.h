#pragma once

// Puts launches on the queue. `queue()` itself is in gpu.h.

#include "cuda/kernels/upcoming.h"
#include "cuda/launch/launch_list.h"

namespace brazen::cuda {

/// The launch may be held back until the next `queue()`, so it must be one that the driver accepts.
void enqueue(const KernelCall& call, std::span<const std::byte> arguments, bool prefetches);

/// Gives `upcoming` to the last launch that `prefetches`, if that is still held back.
void announce(const Upcoming& upcoming);

}  // namespace brazen::cuda
