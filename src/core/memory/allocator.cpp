// Host memory: small blocks come from malloc, and large ones from the arena, which is the cache.

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <mutex>

#include "core/error.h"
#include "core/layout.h"
#include "core/memory/arena.h"
#include "core/memory/file_mapping.h"
#include "core/memory/out_of_memory.h"
#include "core/runtime/backend.h"
#include "core/system/fork.h"
#include "core/system/sanitizer.h"
#include "core/system/system.h"

namespace brazen {
namespace {

constexpr int64_t kAlignment = 64;
// From here on, rounding to pages wastes an eighth at most. A sanitizer can only guard malloc.
constexpr int64_t kLargeBytes = kAddressSanitizer ? INT64_MAX : 8 * Arena::kPage;

using Clock = std::chrono::steady_clock;
// Faulting pages in again takes a fraction of a second for each gigabyte, so giving them back no
// more often than this costs a few percent at worst.
constexpr auto kIdleTime = std::chrono::seconds(3);

struct Host {
  std::atomic<int64_t> active{0};
  std::atomic<int64_t> peak{0};
  std::atomic<int64_t> mapped{0};  // The part of `active` that the system can take back.
  std::atomic<int64_t> capacity{memory_and_swap()};

  static inline constinit std::mutex lock;  // Guards the rest.
  Arena arena;
  int64_t memory_limit = usable_memory() / 10 * 8;
  int64_t cache_limit = memory_limit;
  int64_t high_water = 0;    // As `peak`, but since the cache was last cleared.
  int64_t least_cached = 0;  // Since `idle_since`.
  Clock::time_point idle_since;

  void count(int64_t bytes) {
    const int64_t now = active.fetch_add(bytes, std::memory_order_relaxed) + bytes;
    int64_t seen = peak.load(std::memory_order_relaxed);
    while (now > seen && !peak.compare_exchange_weak(seen, now, std::memory_order_relaxed)) {
    }
  }

  int64_t room() const { return capacity - active + mapped; }

  /// The system would grant more, and kill the process when it used it.
  bool has_room_for(int64_t bytes) {
    if (bytes <= room()) return true;
    capacity = memory_and_swap();  // A container's limit can be raised while it runs.
    return bytes <= room();
  }

  [[noreturn]] void refuse(int64_t bytes) const {
    const int64_t addresses = address_space_limit();
    fail<OutOfMemory>(
        "malloc", "Cannot allocate ", bytes, " bytes: ", active.load(), " are in arrays, and ",
        addresses < capacity && bytes <= room()
            ? cat("this process's address space is limited to ", addresses, " (ulimit).")
            : cat("this process may use ", capacity.load(), " of memory and swap."));
  }

  void enforce_limits() { arena.trim_to(std::min(cache_limit, memory_limit - active)); }

  /// Gives back as much as the cache has held all along for kIdleTime, such as the buffers that a
  /// growing KV cache left behind. Called before each addition to the cache, when it is at its
  /// least.
  void trim_idle() {
    least_cached = std::min(least_cached, arena.resident_bytes());
    if (Clock::now() - idle_since < kIdleTime) return;
    arena.trim_to(arena.resident_bytes() - least_cached);
    least_cached = arena.resident_bytes();
    idle_since = Clock::now();
  }

  std::byte* take_pages(int64_t bytes) {
    const std::lock_guard guard(lock);
    const int64_t needed = active + bytes;
    high_water = std::max(high_water, needed);
    if (std::byte* data = arena.take_resident(bytes)) return data;
    // Nothing cached is large enough. Fragments may add an eighth to the footprint, plus a little
    // so that small programs never trim.
    const int64_t footprint = high_water + high_water / 8 + (int64_t{16} << 20);
    arena.trim_to(std::min(footprint, memory_limit) - needed);
    if (std::byte* data = arena.take_fresh(bytes)) return data;
    arena.unmap_unused();
    return arena.take_fresh(bytes);
  }

  void* take_from_heap(size_t bytes) {
    if (void* memory = std::malloc(bytes)) return memory;
    const std::lock_guard guard(lock);
    arena.unmap_unused();
    return std::malloc(bytes);
  }
};

// Never destroyed, since arrays may outlive static destructors.
Host& host() {
  static Host* const instance = new Host;
  return *instance;
}

const RegisterForkHandlers kFork(ForkRank::host_memory, Host::lock);

void destroy_small(Buffer::Block* block) noexcept {
  host().active.fetch_sub(block->bytes, std::memory_order_relaxed);
  std::free(block);
}

void destroy_large(Buffer::Block* block) noexcept {
  Host& memory = host();
  const std::lock_guard guard(Host::lock);
  memory.active.fetch_sub(block->bytes, std::memory_order_relaxed);
  memory.trim_idle();
  memory.arena.give_back(block->data, round_up(block->bytes, Arena::kPage));
  memory.enforce_limits();
  std::free(block);
}

struct BorrowedBlock : Buffer::Block {
  std::function<void()> release;
};

class HostPool final : public MemoryPool {
 public:
  int64_t active() override { return memory_.active; }
  int64_t peak() override { return memory_.peak; }
  void reset_peak() override { memory_.peak = 0; }

  int64_t cached() override {
    const std::lock_guard guard(Host::lock);
    return memory_.arena.resident_bytes();
  }

  void clear_cache() override {
    const std::lock_guard guard(Host::lock);
    memory_.arena.trim_to(0);
    memory_.high_water = 0;
  }

  int64_t limit() override {
    const std::lock_guard guard(Host::lock);
    return memory_.memory_limit;
  }
  int64_t set_limit(int64_t bytes) override { return replace(memory_.memory_limit, bytes); }
  int64_t set_cache_limit(int64_t bytes) override { return replace(memory_.cache_limit, bytes); }

 private:
  int64_t replace(int64_t& bound, int64_t bytes) {
    const std::lock_guard guard(Host::lock);
    const int64_t previous = std::exchange(bound, bytes);
    memory_.enforce_limits();
    return previous;
  }

  Host& memory_ = host();
};

}  // namespace

Buffer Buffer::allocate(int64_t bytes) {
  Host& memory = host();
  if (bytes < 0 || !memory.has_room_for(bytes)) memory.refuse(bytes);

  // A small block's data follows its header, in the same allocation.
  const bool large = bytes >= kLargeBytes;
  constexpr int64_t kHeader = round_up(sizeof(Block), kAlignment);
  void* header = nullptr;
  if (kAddressSanitizer) {
    if (posix_memalign(&header, kAlignment, kHeader + bytes) != 0) memory.refuse(bytes);
  } else {
    header = memory.take_from_heap(large ? sizeof(Block) : sizeof(Block) + kAlignment + bytes);
    if (header == nullptr) memory.refuse(bytes);
  }
  auto* block =
      new (header) Block{.bytes = bytes, .destroy = large ? destroy_large : destroy_small};
  if (large) {
    block->data = memory.take_pages(round_up(bytes, Arena::kPage));
    if (block->data == nullptr) {
      std::free(header);
      memory.refuse(bytes);
    }
  } else {
    const auto end = reinterpret_cast<int64_t>(block + 1);
    block->data = reinterpret_cast<std::byte*>(block + 1) + (round_up(end, kAlignment) - end);
  }
  memory.count(bytes);
  return Buffer(block);
}

Buffer Buffer::borrow(void* data, int64_t bytes, std::function<void()> release) {
  const auto destroy = [](Block* block) noexcept {
    auto* borrowed = static_cast<BorrowedBlock*>(block);
    if (borrowed->release) borrowed->release();
    delete borrowed;
  };
  return Buffer(new BorrowedBlock{
      {.data = static_cast<std::byte*>(data), .bytes = bytes, .destroy = destroy, .borrowed = true},
      std::move(release)});
}

void count_mapped_as_active(int64_t bytes) {
  host().mapped += bytes;
  host().count(bytes);
}

MemoryPool& host_memory() {
  static auto* const pool = new HostPool;
  return *pool;
}

}  // namespace brazen
