#pragma once

// Training loops clear the cache after every step, and then need all of that memory again.
// Unmapping and mapping it costs a tenth of the step, so once that pattern shows, the trim waits
// for the loop to stop.

#include <chrono>
#include <cstdint>
#include <functional>
#include <mutex>

namespace brazen::cuda {

class DeferredTrim {
 public:
  /// `lock` guards this object. `trim` runs under it, on a thread of its own.
  DeferredTrim(std::mutex& lock, std::function<void()> trim)
      : lock_(lock), trim_(std::move(trim)) {}

  /// Notes a call of `clear_cache`, which found `spare` bytes in the cache while others held
  /// `foreign` bytes of the GPU. Returns whether it has arranged to trim later.
  bool defers(int64_t spare, int64_t foreign);

 private:
  using Clock = std::chrono::steady_clock;

  void wait_and_trim();

  std::mutex& lock_;
  std::function<void()> trim_;
  int repeats_ = 0;
  Clock::time_point last_call_;
  bool has_thread_ = false;
};

}  // namespace brazen::cuda
