#include "cuda/device/deferred_trim.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <thread>

namespace brazen::cuda {
namespace {

/// Less than this is quick to trim.
constexpr int64_t kLargeBytes = int64_t{1} << 30;
/// More than the driver and NVIDIA's libraries take. Whoever holds it may be waiting for ours.
constexpr int64_t kSharedBytes = int64_t{2} << 30;
constexpr int kRepeatsOfALoop = 3;
constexpr auto kLongestStep = std::chrono::seconds(10);
constexpr auto kDelay = std::chrono::seconds(1);

constinit std::atomic<bool> is_exiting{false};

}  // namespace

bool DeferredTrim::defers(int64_t spare, int64_t foreign) {
  const Clock::time_point now = Clock::now();
  if (now - last_call_ > kLongestStep) repeats_ = 0;
  repeats_ =
      spare >= kLargeBytes && foreign < kSharedBytes ? std::min(repeats_ + 1, kRepeatsOfALoop) : 0;
  last_call_ = now;
  if (repeats_ < kRepeatsOfALoop) return false;
  [[maybe_unused]] static const int watching = std::atexit([] { is_exiting = true; });
  if (!has_thread_) std::thread(&DeferredTrim::wait_and_trim, this).detach();
  has_thread_ = true;
  return true;
}

void DeferredTrim::wait_and_trim() {
  std::unique_lock guard(lock_);
  while (Clock::now() < last_call_ + kDelay) {
    const Clock::time_point deadline = last_call_ + kDelay;
    guard.unlock();
    std::this_thread::sleep_until(deadline);
    guard.lock();
  }
  has_thread_ = false;
  if (!is_exiting) trim_();
}

}  // namespace brazen::cuda
