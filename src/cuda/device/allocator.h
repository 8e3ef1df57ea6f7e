#pragma once

// Device memory, in the order of the queue: a block may be released as soon as the last kernel that
// uses it has been launched.

#include "core/runtime/backend.h"

namespace brazen::cuda {

/// Uninitialised, and aligned to 256 bytes. Throws std::runtime_error if there is not enough even
/// after the cache has been given back.
Buffer allocate(int64_t bytes);
/// As `allocate`, but filled with zeros.
Buffer allocate_zeros(int64_t bytes);

/// Whether allocations are padded to a multiple of 16 bytes, as they are unless the cache is off.
bool pads_allocations();

MemoryPool& device_memory();

}  // namespace brazen::cuda
