#pragma once

// These are about the default device's memory, except that `clear_cache` acts on every device's.

#include <cstdint>

namespace brazen {

/// Bytes that arrays and running kernels hold.
int64_t get_active_memory();
/// The most that was active since the start or since `reset_peak_memory`.
int64_t get_peak_memory();
void reset_peak_memory();

/// Bytes that were freed and are kept, resident, for reuse.
int64_t get_cache_memory();
/// Gives the cached bytes back to the system.
void clear_cache();
/// Bounds the cache, and returns the previous bound.
int64_t set_cache_limit(int64_t bytes);

/// Above this many active and cached bytes the cache is given back. It does not fail allocations.
int64_t get_memory_limit();
/// Returns the previous limit.
int64_t set_memory_limit(int64_t bytes);

}  // namespace brazen
