#pragma once

// What the library does around `fork`, in one stated order.

#include <cstdint>
#include <mutex>

namespace brazen {

/// Before a fork, the parts come to rest from first to last, and afterwards they resume from last
/// to first. So a part stands before every part whose lock it may take while it holds its own.
enum class ForkRank : uint8_t {
  executors,  ///< Waits for running kernels, which may take any of the locks below.
  traces,
  invariants,
  mirrors,
  timeline,
  file_mappings,
  host_memory,
  // These take no lock, and only start over in the child.
  gpu,
  default_device,
  thread_pool,
  lapack,
  random_key,
  count
};

struct ForkHandlers {
  void (*prepare)() = nullptr;
  void (*parent)() = nullptr;
  void (*child)() = nullptr;
};

/// Fills in a rank when the library loads:
/// `const RegisterForkHandlers kFork(ForkRank::traces, closing);`
struct RegisterForkHandlers {
  RegisterForkHandlers(ForkRank rank, ForkHandlers handlers) noexcept;
  /// Holds `lock` across the fork, and so around the handlers.
  RegisterForkHandlers(ForkRank rank, std::mutex& lock, ForkHandlers handlers = {}) noexcept;
};

}  // namespace brazen
