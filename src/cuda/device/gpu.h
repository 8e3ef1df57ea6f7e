#pragma once

// The one GPU that this process uses: the first that CUDA_VISIBLE_DEVICES leaves.

#include <cstdint>
#include <string>
#include <string_view>

struct CUctx_st;
struct CUstream_st;

namespace brazen::cuda {

struct Gpu {
  std::string name;
  int architecture = 0;  ///< 75 for sm_75, and so on.
  int processors = 0;
  int shared_bytes = 0;     ///< The most that one block can ask for.
  int64_t cache_bytes = 0;  ///< Of the second level.
  int64_t memory_bytes = 0;
  bool has_memory_pools = false;
  int driver_version = 0;
  CUctx_st* context = nullptr;   ///< The primary one, which other libraries share.
  CUstream_st* queue = nullptr;  ///< All kernels run here, in order.
};

/// Why there is no GPU to use, or nothing. The first call starts the driver.
std::string_view obstacle();
/// Whether the GPU has been started, and is this process's own to use.
bool is_started();

/// Throws std::runtime_error if there is an obstacle.
const Gpu& gpu();

/// Makes the GPU current on this thread, as any call into an NVIDIA library needs.
void activate();

/// Activates the GPU and gives its queue, with every launch so far on it. Call it each time that
/// other work is to be put there, and only then, since it cuts a CUDA graph short, and a launcher
/// that calls it is never replayed.
CUstream_st* queue();

/// Waits for all that is on the queue.
void finish_queue();

}  // namespace brazen::cuda
