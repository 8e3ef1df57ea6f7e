// The driver's pool (driver_memory.h) does the work. In front of it, small blocks are kept by size,
// since a decoding step makes hundreds of them and a call into the driver costs half a launch.

#include "cuda/device/allocator.h"

#include <algorithm>
#include <bit>

#include "core/memory/out_of_memory.h"
#include "cuda/device/device.h"

namespace brazen::cuda {
namespace {

constexpr int64_t kSmallBytes = int64_t{1} << 20;
constexpr int64_t kMaxKeptBytes = int64_t{128} << 20;
/// The activations of some hundred tokens. Past this, a step takes too long to gain from a graph.
constexpr int64_t kMiddlingBytes = int64_t{16} << 20;
/// At most one part in this many of the card's memory is kept in such blocks.
constexpr int64_t kMiddlingShare = 128;
/// The pool takes and returns memory in pieces of this size, so trimming less would only wait.
constexpr int64_t kPoolGranule = int64_t{32} << 20;

/// Four sizes to each doubling.
int64_t size_class(int64_t bytes) {
  const auto step = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(bytes))) / 4;
  return round_up(bytes, std::max<int64_t>(step, 512));
}

}  // namespace

Buffer Allocator::allocate(int64_t bytes, bool recurs) {
  const int64_t total = device_.properties().memory_bytes;
  const std::lock_guard guard(lock_);
  if (bytes < 0 || bytes > total) refuse(bytes);
  // Without a cache, sizes are exact, so that a memory checker sees any access past the end.
  const int64_t least = std::max<int64_t>(bytes, 1);
  const bool may_be_kept = bytes <= (recurs ? kMiddlingBytes : kSmallBytes);
  const int64_t padded = may_be_kept ? size_class(least) : round_up(least, 16);
  const int64_t capacity = cache_limit_ > 0 ? padded : least;
  Block* block = may_be_kept ? take_kept(capacity) : nullptr;
  if (block == nullptr) block = take_fresh(capacity);
  block->bytes = bytes;
  block->may_be_kept = may_be_kept;
  block->references.store(1, std::memory_order_relaxed);
  block->exported.store(false, std::memory_order_relaxed);
  block->last_writer.store(0, std::memory_order_relaxed);
  active_ += bytes;
  peak_ = std::max(peak_, active_);
  held_ = std::max(held_, active_);
  return Buffer(block);
}

void Allocator::reset_peak() {
  const std::lock_guard guard(lock_);
  peak_ = 0;
}

int64_t Allocator::cached() {
  const std::lock_guard guard(lock_);
  return held_ - active_;
}

void Allocator::clear_cache() {
  if (!device_.is_started()) return;
  const std::lock_guard guard(lock_);
  if (pool_ != nullptr && later_.defers(held_ - active_, foreign_bytes())) {
    held_ = active_;
    device_.finish_queue();  // So that the pool knows what is free.
  } else {
    give_back();
  }
}

int64_t Allocator::set_cache_limit(int64_t bytes) {
  const int64_t previous = set_bound(cache_limit_, bytes);
  return previous == kUnlimited ? limit() : previous;
}

void Allocator::refuse(int64_t bytes) const {
  fail<OutOfMemory>("malloc", "Cannot allocate ", bytes,
                    " bytes on the GPU: this process's arrays hold ", active_, ", and it has ",
                    device_.properties().memory_bytes, ".");
}

int64_t& Allocator::kept_bytes(int64_t capacity) {
  return capacity <= kSmallBytes ? kept_small_ : kept_middling_;
}

Allocator::Block* Allocator::take_kept(int64_t capacity) {
  const auto found = kept_.find(capacity);
  if (found == kept_.end() || found->second.empty()) return nullptr;
  std::ranges::pop_heap(found->second, std::greater(), &Block::data);
  Block* block = found->second.back();
  found->second.pop_back();
  kept_bytes(capacity) -= capacity;
  return block;
}

Allocator::Block* Allocator::take_fresh(int64_t capacity) {
  device_.activate();
  if (pool_ == nullptr) pool_ = DriverMemory::create(device_);
  std::byte* data = pool_->take(capacity);
  if (data == nullptr) {
    give_back();
    data = pool_->take(capacity);
  }
  if (data == nullptr) {
    give_back();  // What the failed request reserved.
    refuse(capacity);
  }
  return new Block{{.data = data, .destroy = destroy, .device = DeviceType::gpu}, this, capacity};
}

void Allocator::destroy(Buffer::Block* block) noexcept {
  auto* own = static_cast<Block*>(block);
  if (!own->owner->device_.is_started()) return;  // A forked child's memory is its parent's.
  try {
    own->owner->release(own);
  } catch (...) {  // NOLINT(bugprone-empty-catch): the next call says why, if there is one
  }
}

void Allocator::release(Block* block) {
  const std::lock_guard guard(lock_);
  active_ -= block->bytes;
  int64_t& kept = kept_bytes(block->capacity);
  const int64_t most = block->capacity <= kSmallBytes
                           ? kMaxKeptBytes
                           : device_.properties().memory_bytes / kMiddlingShare;
  if (block->may_be_kept && cache_limit_ > 0 && kept + block->capacity <= most) {
    std::vector<Block*>& heap = kept_[block->capacity];
    heap.push_back(block);
    std::ranges::push_heap(heap, std::greater(), &Block::data);
    kept += block->capacity;
  } else {
    return_to_pool(block);
  }
  enforce_limits();
}

void Allocator::return_to_pool(Block* block) {
  std::byte* const data = block->data;
  const int64_t bytes = block->capacity;
  delete block;
  pool_->release(data, bytes);
}

void Allocator::enforce_limits() {
  const int64_t spare = held_ - active_;
  if (spare <= cache_limit_ && (memory_limit_ < 0 || held_ <= memory_limit_)) return;
  held_ = active_;
  untrimmed_ += spare;
  if (kept_small_ + kept_middling_ > 0 || untrimmed_ >= kPoolGranule) give_back();
}

void Allocator::give_back() {
  for (auto& [capacity, blocks] : std::exchange(kept_, {})) {
    for (Block* block : blocks) return_to_pool(block);
  }
  kept_small_ = kept_middling_ = untrimmed_ = 0;
  held_ = active_;
  if (pool_ == nullptr) return;
  device_.finish_queue();  // The pool lets go only of what it knows that no kernel is using.
  pool_->trim_to(0);
}

/// What other libraries and processes hold.
int64_t Allocator::foreign_bytes() const {
  device_.activate();
  return device_.properties().memory_bytes - free_memory() - pool_->reserved();
}

/// Leaves the pool with what it would have grown to again, had it been cleared at once.
void Allocator::trim_to_held() noexcept {
  try {
    device_.activate();
    pool_->trim_to(held_);
  } catch (...) {  // NOLINT(bugprone-empty-catch): the next call says why
  }
}

int64_t& Allocator::memory_limit() {
  const int64_t total = device_.properties().memory_bytes;
  const std::lock_guard guard(lock_);
  if (memory_limit_ < 0) memory_limit_ = total;
  return memory_limit_;
}

int64_t Allocator::read(const int64_t& figure) {
  const std::lock_guard guard(lock_);
  return figure;
}

int64_t Allocator::set_bound(int64_t& bound, int64_t bytes) {
  const std::lock_guard guard(lock_);
  const int64_t previous = std::exchange(bound, bytes);
  enforce_limits();
  return previous;
}

Buffer allocate(int64_t bytes) { return device().allocate(bytes); }

Buffer allocate_zeros(int64_t bytes) {
  Buffer buffer = allocate(bytes);
  if (bytes > 0) BRAZEN_DRIVER(cuMemsetD8Async, address_of(buffer.data()), 0, bytes, queue());
  return buffer;
}

bool pads_allocations() { return device().memory().pads(); }

}  // namespace brazen::cuda
