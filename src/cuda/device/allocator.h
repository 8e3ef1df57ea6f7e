#pragma once

// Device memory, in the order of the queue: a block may be released as soon as the last kernel that
// uses it has been launched.

#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "core/runtime/backend.h"
#include "cuda/device/deferred_trim.h"
#include "cuda/device/driver_memory.h"

namespace brazen::cuda {

class Allocator final : public MemoryPool {
 public:
  explicit Allocator(GpuDevice& device) : device_(device) {}

  /// With `recurs`, a block of middling size is kept for reuse as a small one is.
  Buffer allocate(int64_t bytes, bool recurs);
  bool pads() { return read(cache_limit_) > 0; }

  int64_t active() override { return read(active_); }
  int64_t peak() override { return read(peak_); }
  void reset_peak() override;
  int64_t cached() override;
  void clear_cache() override;
  int64_t limit() override { return read(memory_limit()); }
  int64_t set_limit(int64_t bytes) override { return set_bound(memory_limit(), bytes); }
  int64_t set_cache_limit(int64_t bytes) override;

 private:
  static constexpr int64_t kUnlimited = INT64_MAX;

  struct Block : Buffer::Block {
    Allocator* owner = nullptr;
    int64_t capacity = 0;
    bool may_be_kept = false;
  };

  [[noreturn]] void refuse(int64_t bytes) const;
  int64_t& kept_bytes(int64_t capacity);
  Block* take_kept(int64_t capacity);
  Block* take_fresh(int64_t capacity);
  static void destroy(Buffer::Block* block) noexcept;
  void release(Block* block);
  void return_to_pool(Block* block);
  void enforce_limits();
  void give_back();
  int64_t foreign_bytes() const;
  void trim_to_held() noexcept;
  int64_t& memory_limit();
  int64_t read(const int64_t& figure);
  int64_t set_bound(int64_t& bound, int64_t bytes);

  GpuDevice& device_;
  std::mutex lock_;
  DeferredTrim later_{lock_, [this] { trim_to_held(); }};
  std::unique_ptr<DriverMemory> pool_;
  // By capacity. The lowest address goes first, so that a step that repeats gets the same ones.
  std::unordered_map<int64_t, std::vector<Block*>> kept_;
  /// Small blocks and middling ones each have a share of their own.
  int64_t kept_small_ = 0, kept_middling_ = 0;
  int64_t active_ = 0, peak_ = 0;
  int64_t held_ = 0;       // The most that was active since the cache was last given back.
  int64_t untrimmed_ = 0;  // Freed past the limits, and still in the pool.
  int64_t cache_limit_ = kUnlimited;
  int64_t memory_limit_ = -1;  // Until someone asks, since the GPU may never be started.
};

// These are the current device's.

/// Uninitialised, and aligned to 256 bytes. Throws std::runtime_error if there is not enough even
/// after the cache has been given back.
Buffer allocate(int64_t bytes);
/// As `allocate`, but filled with zeros.
Buffer allocate_zeros(int64_t bytes);

/// Whether allocations are padded to a multiple of 16 bytes, as they are unless the cache is off.
bool pads_allocations();

}  // namespace brazen::cuda
