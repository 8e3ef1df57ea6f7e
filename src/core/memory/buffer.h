#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <utility>

#include "brazen/stream.h"

namespace brazen {

/// Whether the caller's reference was the last.
inline bool drop_reference(std::atomic<int32_t>& references) {
  // Nobody can copy the only reference while its owner drops it, and a load costs far less.
  return references.load(std::memory_order_acquire) == 1 ||
         references.fetch_sub(1, std::memory_order_acq_rel) == 1;
}

/// A counted reference to a block of memory on a device.
class Buffer {
 public:
  /// What every reference shares. An allocator extends it with what it needs to free the block.
  struct Block {
    std::byte* data = nullptr;
    int64_t bytes = 0;
    void (*destroy)(Block*) noexcept = nullptr;
    std::atomic<int32_t> references{1};
    DeviceType device = DeviceType::cpu;
    bool borrowed = false;  ///< Someone else owns the memory, so it is never written.
    /// A device's memory that was exported, and that another library may write until it is freed.
    std::atomic<bool> exported{false};
    /// No batch of an accelerator after this one writes to the memory. 0 if that is not known.
    std::atomic<uint64_t> last_writer{0};
  };

  Buffer() = default;
  explicit Buffer(Block* block) : block_(block) {}
  Buffer(const Buffer& other) noexcept : block_(other.block_) {
    if (block_ != nullptr) block_->references.fetch_add(1, std::memory_order_relaxed);
  }
  Buffer(Buffer&& other) noexcept : block_(std::exchange(other.block_, nullptr)) {}
  Buffer& operator=(Buffer other) noexcept {
    std::swap(block_, other.block_);
    return *this;
  }
  ~Buffer() {
    if (block_ != nullptr && drop_reference(block_->references)) block_->destroy(block_);
  }

  /// Uninitialised host memory, aligned to 64 bytes. Throws std::runtime_error if there is none.
  static Buffer allocate(int64_t bytes);
  static Buffer borrow(void* data, int64_t bytes, std::function<void()> release);

  explicit operator bool() const { return block_ != nullptr; }
  std::byte* data() const { return block_->data; }
  int64_t bytes() const { return block_->bytes; }
  DeviceType device() const { return block_->device; }
  bool is_borrowed() const { return block_->borrowed; }
  bool is_exported() const { return block_->exported.load(std::memory_order_acquire); }
  void mark_exported() const { block_->exported.store(true, std::memory_order_release); }
  /// Whether this is the only reference, to memory that may be written.
  bool is_exclusive() const {
    return !block_->borrowed && block_->references.load(std::memory_order_acquire) == 1;
  }
  /// For whoever writes again to memory that others may have read.
  void expect_writes() const { block_->last_writer.store(0, std::memory_order_relaxed); }
  /// A batch by whose end the memory has its contents. `open` is the present one.
  uint64_t written_by(uint64_t open) const {
    if (const uint64_t known = block_->last_writer.load(std::memory_order_relaxed)) return known;
    block_->last_writer.store(open, std::memory_order_relaxed);
    return open;
  }

 private:
  Block* block_ = nullptr;
};

/// Uninitialised host memory for a kernel's own use, aligned to 64 bytes.
template <class T>
class Scratch {
 public:
  explicit Scratch(int64_t count)
      : buffer_(Buffer::allocate(count * static_cast<int64_t>(sizeof(T)))) {}
  T* data() const { return reinterpret_cast<T*>(buffer_.data()); }
  T& operator[](int64_t i) const { return data()[i]; }

 private:
  Buffer buffer_;
};

}  // namespace brazen
