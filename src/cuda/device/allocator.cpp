// The driver's pool (driver_memory.h) does the work. In front of it, small blocks are kept by size,
// since a decoding step makes hundreds of them and a call into the driver costs half a launch.

#include "cuda/device/allocator.h"

#include <algorithm>
#include <bit>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "cuda/device/deferred_trim.h"
#include "cuda/device/driver.h"
#include "cuda/device/driver_memory.h"

namespace brazen::cuda {
namespace {

constexpr int64_t kSmallBytes = int64_t{1} << 20;
constexpr int64_t kMaxKeptBytes = int64_t{128} << 20;
/// The pool takes and returns memory in pieces of this size, so trimming less would only wait.
constexpr int64_t kPoolGranule = int64_t{32} << 20;
constexpr int64_t kUnlimited = INT64_MAX;

/// Four sizes to each doubling.
int64_t size_class(int64_t bytes) {
  const auto step = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(bytes))) / 4;
  return round_up(bytes, std::max<int64_t>(step, 512));
}

struct DeviceBlock : Buffer::Block {
  int64_t capacity = 0;
};

class Allocator final : public MemoryPool {
 public:
  static Allocator& instance() {
    static Allocator& only = *new Allocator;  // Never destroyed: arrays may outlive main.
    return only;
  }

  Buffer allocate(int64_t bytes) {
    const int64_t total = gpu().memory_bytes;
    const std::lock_guard guard(lock_);
    if (bytes < 0 || bytes > total) refuse(bytes);
    // Without a cache, sizes are exact, so that a memory checker sees any access past the end.
    const int64_t least = std::max<int64_t>(bytes, 1);
    const int64_t padded = bytes <= kSmallBytes ? size_class(least) : round_up(least, 16);
    const int64_t capacity = cache_limit_ > 0 ? padded : least;
    DeviceBlock* block = take_kept(capacity);
    if (block == nullptr) block = take_fresh(capacity);
    block->bytes = bytes;
    block->references.store(1, std::memory_order_relaxed);
    block->exported.store(false, std::memory_order_relaxed);
    block->last_writer.store(0, std::memory_order_relaxed);
    active_ += bytes;
    peak_ = std::max(peak_, active_);
    held_ = std::max(held_, active_);
    return Buffer(block);
  }

  bool pads() { return read(cache_limit_) > 0; }
  int64_t active() override { return read(active_); }
  int64_t peak() override { return read(peak_); }
  void reset_peak() override { replace(peak_, 0); }
  int64_t limit() override { return read(memory_limit()); }

  int64_t cached() override {
    const std::lock_guard guard(lock_);
    return held_ - active_;
  }

  void clear_cache() override {
    if (!is_started()) return;
    const std::lock_guard guard(lock_);
    if (pool_ != nullptr && later_.defers(held_ - active_, foreign_bytes())) {
      held_ = active_;
      finish_queue();  // So that the pool knows what is free.
    } else {
      give_back();
    }
  }

  int64_t set_limit(int64_t bytes) override { return set_bound(memory_limit(), bytes); }

  int64_t set_cache_limit(int64_t bytes) override {
    const int64_t previous = set_bound(cache_limit_, bytes);
    return previous == kUnlimited ? limit() : previous;
  }

 private:
  [[noreturn]] void refuse(int64_t bytes) const {
    fail<std::runtime_error>("malloc", "Cannot allocate ", bytes,
                             " bytes on the GPU: this process's arrays hold ", active_,
                             ", and it has ", gpu().memory_bytes, ".");
  }

  DeviceBlock* take_kept(int64_t capacity) {
    const auto found = kept_.find(capacity);
    if (found == kept_.end() || found->second.empty()) return nullptr;
    std::ranges::pop_heap(found->second, std::greater(), &DeviceBlock::data);
    DeviceBlock* block = found->second.back();
    found->second.pop_back();
    kept_bytes_ -= capacity;
    return block;
  }

  DeviceBlock* take_fresh(int64_t capacity) {
    activate();
    if (pool_ == nullptr) pool_ = DriverMemory::create();
    std::byte* data = pool_->take(capacity);
    if (data == nullptr) {
      give_back();
      data = pool_->take(capacity);
    }
    if (data == nullptr) {
      give_back();  // What the failed request reserved.
      refuse(capacity);
    }
    return new DeviceBlock{{.data = data, .destroy = destroy, .device = DeviceType::gpu}, capacity};
  }

  static void destroy(Buffer::Block* block) noexcept {
    if (!is_started()) return;  // A forked child's memory is its parent's.
    try {
      instance().release(static_cast<DeviceBlock*>(block));
    } catch (...) {  // NOLINT(bugprone-empty-catch): the next call says why, if there is one
    }
  }

  void release(DeviceBlock* block) {
    const std::lock_guard guard(lock_);
    active_ -= block->bytes;
    if (block->capacity <= kSmallBytes && cache_limit_ > 0 &&
        kept_bytes_ + block->capacity <= kMaxKeptBytes) {
      std::vector<DeviceBlock*>& heap = kept_[block->capacity];
      heap.push_back(block);
      std::ranges::push_heap(heap, std::greater(), &DeviceBlock::data);
      kept_bytes_ += block->capacity;
    } else {
      return_to_pool(block);
    }
    enforce_limits();
  }

  void return_to_pool(DeviceBlock* block) {
    std::byte* const data = block->data;
    delete block;
    pool_->release(data);
  }

  void enforce_limits() {
    const int64_t spare = held_ - active_;
    if (spare <= cache_limit_ && (memory_limit_ < 0 || held_ <= memory_limit_)) return;
    held_ = active_;
    untrimmed_ += spare;
    if (kept_bytes_ > 0 || untrimmed_ >= kPoolGranule) give_back();
  }

  void give_back() {
    for (auto& [capacity, blocks] : std::exchange(kept_, {})) {
      for (DeviceBlock* block : blocks) return_to_pool(block);
    }
    kept_bytes_ = untrimmed_ = 0;
    held_ = active_;
    if (pool_ == nullptr) return;
    finish_queue();  // The pool lets go only of what it knows that no kernel is using.
    pool_->trim_to(0);
  }

  /// What other libraries and processes hold.
  int64_t foreign_bytes() const {
    activate();
    size_t free_bytes = 0, total_bytes = 0;
    BRAZEN_DRIVER(cuMemGetInfo, &free_bytes, &total_bytes);
    return static_cast<int64_t>(total_bytes - free_bytes) - pool_->reserved();
  }

  /// Leaves the pool with what it would have grown to again, had it been cleared at once.
  void trim_to_held() noexcept {
    try {
      activate();
      pool_->trim_to(held_);
    } catch (...) {  // NOLINT(bugprone-empty-catch): the next call says why
    }
  }

  int64_t& memory_limit() {
    const int64_t total = gpu().memory_bytes;
    const std::lock_guard guard(lock_);
    if (memory_limit_ < 0) memory_limit_ = total;
    return memory_limit_;
  }

  int64_t read(const int64_t& figure) {
    const std::lock_guard guard(lock_);
    return figure;
  }

  void replace(int64_t& figure, int64_t value) {
    const std::lock_guard guard(lock_);
    figure = value;
  }

  int64_t set_bound(int64_t& bound, int64_t bytes) {
    const std::lock_guard guard(lock_);
    const int64_t previous = std::exchange(bound, bytes);
    enforce_limits();
    return previous;
  }

  std::mutex lock_;
  DeferredTrim later_{lock_, [this] { trim_to_held(); }};
  std::unique_ptr<DriverMemory> pool_;
  // By capacity. The lowest address goes first, so that a step that repeats gets the same ones.
  std::unordered_map<int64_t, std::vector<DeviceBlock*>> kept_;
  int64_t kept_bytes_ = 0;
  int64_t active_ = 0, peak_ = 0;
  int64_t held_ = 0;       // The most that was active since the cache was last given back.
  int64_t untrimmed_ = 0;  // Freed past the limits, and still in the pool.
  int64_t cache_limit_ = kUnlimited;
  int64_t memory_limit_ = -1;  // Until someone asks, since the GPU may never be started.
};

}  // namespace

Buffer allocate(int64_t bytes) { return Allocator::instance().allocate(bytes); }

Buffer allocate_zeros(int64_t bytes) {
  Buffer buffer = allocate(bytes);
  if (bytes > 0) BRAZEN_DRIVER(cuMemsetD8Async, address_of(buffer.data()), 0, bytes, queue());
  return buffer;
}

bool pads_allocations() { return Allocator::instance().pads(); }

MemoryPool& device_memory() { return Allocator::instance(); }

}  // namespace brazen::cuda
