#include "core/memory/placement.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <numeric>
#include <string_view>
#include <thread>
#include <unordered_set>

#include "core/runtime/backend.h"
#include "core/runtime/engine.h"
#include "core/runtime/timeline.h"
#include "core/system/fork.h"

namespace brazen {
namespace {

// `item` is often called again on one array, such as a token.
constexpr int64_t kSmallBytes = 4096;

/// Guards every mirror. Host memory is never allocated or freed under it.
constinit std::mutex mirrors_lock;
/// Comes after `mirrors_lock`, since dropping a mirror can free a block.
constinit std::mutex exposed_lock;
constinit std::atomic<std::unordered_set<const std::byte*>*> exposed_blocks{nullptr};

const RegisterForkHandlers kForkMirrors(ForkRank::mirrors, mirrors_lock);
const RegisterForkHandlers kForkExposed(ForkRank::exposed_blocks, exposed_lock);

bool is_exposed(const Tensor& tensor) {
  if (exposed_blocks == nullptr) return false;
  const std::lock_guard guard(exposed_lock);
  return exposed_blocks.load()->contains(tensor.buffer.data());
}

/// A node's mirror, locked.
class LockedMirror {
 public:
  explicit LockedMirror(Node& node) : guard_(mirrors_lock), twin_(node.mirror.load()) {
    if (twin_ == nullptr) node.mirror = twin_ = new Mirror;
  }
  Mirror* operator->() const { return twin_; }
  Mirror& operator*() const { return *twin_; }

 private:
  std::lock_guard<std::mutex> guard_;
  Mirror* twin_;
};

/// The tensor with its broadcast axes cut to one element.
Tensor distinct_part(Tensor tensor) {
  for (int axis = 0; axis < tensor.ndim(); ++axis) {
    if (tensor.strides[axis] == 0) tensor.shape[axis] = std::min<int64_t>(tensor.shape[axis], 1);
  }
  return tensor;
}

/// The bytes from the lowest element of a tensor to the end of its highest.
struct Extent {
  explicit Extent(const Tensor& tensor) {
    if (tensor.size() == 0) return;
    bytes = tensor.itemsize();
    for (int axis = 0; axis < tensor.ndim(); ++axis) {
      const int64_t reach = (tensor.shape[axis] - 1) * tensor.strides[axis] * tensor.itemsize();
      bytes += std::abs(reach);
      before_first -= std::min<int64_t>(reach, 0);
    }
  }

  int64_t bytes = 0;
  int64_t before_first = 0;
};

/// A copy without gaps, on the same device. It is broadcast and transposed as the tensor is.
Tensor packed(const Tensor& tensor) {
  const Tensor part = distinct_part(tensor);
  Axes order(part.ndim());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(),
                           [&](int axis) { return std::abs(part.strides[axis]); });
  Backend& home = *backend_for(device_of(part));
  Tensor copy{part.dtype, part.shape, part.strides, nullptr, home.allocate(part.nbytes())};
  copy.data = copy.buffer.data();
  int64_t stride = 1;
  for (int i = part.ndim(); i-- > 0; stride *= part.shape[order[i]])
    copy.strides[order[i]] = stride;
  home.copy(part.permuted(order), copy.permuted(order));
  return copy.broadcast_to(tensor.shape);
}

/// A copy on the other device. It keeps the strides unless they skip most of the memory.
Tensor transferred(Tensor tensor, uint64_t batch) {
  const bool uploads = device_of(tensor) == DeviceType::cpu;
  if (const Tensor part = distinct_part(tensor); Extent(part).bytes > 2 * part.nbytes()) {
    tensor = packed(tensor);
    if (!uploads) batch = accelerator().open_batch();
  }
  const Extent extent(tensor);
  Buffer buffer = uploads ? accelerator().allocate(extent.bytes) : Buffer::allocate(extent.bytes);
  if (uploads) {
    accelerator().upload(tensor.data - extent.before_first, buffer.data(), extent.bytes);
    // Borrowed memory may be page-locked, and then the copy reads it later.
    if (tensor.buffer && tensor.buffer.is_borrowed()) wait_for_batch(accelerator().open_batch());
  } else {
    wait_for_batch(batch);
    accelerator().download(tensor.data - extent.before_first, buffer.data(), extent.bytes);
  }
  tensor.data = buffer.data() + extent.before_first;
  tensor.buffer = std::move(buffer);
  return tensor;
}

Tensor uploaded(Node& node) {
  if (node.value.buffer && node.value.buffer.is_borrowed()) return transferred(node.value, 0);
  {
    const LockedMirror mirror(node);
    if (std::exchange(mirror->was_lent, mirror->loans > 0)) mirror->copy = {};
    if (mirror->copy.buffer && !is_exposed(mirror->copy)) return mirror->copy;
  }
  // A loan that begins meanwhile sets `was_lent` again.
  Tensor copy = transferred(node.value, 0);
  return LockedMirror(node)->copy = std::move(copy);
}

size_t digest_of(const Tensor& copy) {
  return std::hash<std::string_view>()({reinterpret_cast<const char*>(copy.buffer.data()),
                                        static_cast<size_t>(copy.buffer.bytes())});
}

/// Whether the mirror on the host has writes that the accelerator lacks.
bool is_written(const Node& node, const Mirror& mirror) {
  return mirror.was_lent && !node.value.buffer.is_borrowed() &&
         digest_of(mirror.copy) != mirror.digest;
}

const Tensor& accelerator_side(const Node& node, const Mirror& mirror) {
  return mirror.replacement.buffer ? mirror.replacement : node.value;
}

/// Whether the accelerator's side may have changed since the mirror on the host was made.
bool may_be_stale(const Node& node, const Mirror& mirror) {
  return (node.value.buffer.is_borrowed() || is_exposed(accelerator_side(node, mirror))) &&
         !is_written(node, mirror);
}

/// A value on the accelerator, with whatever was written to its mirror.
Tensor refreshed(Node& node) {
  Tensor value, written;
  bool in_place = false;
  {
    const LockedMirror mirror(node);
    const Tensor& current = accelerator_side(node, *mirror);
    if (!is_written(node, *mirror)) {
      mirror->was_lent = mirror->loans > 0;
      return current;
    }
    // Other arrays in this memory may have mirrors of their own, which must go on being true.
    in_place = current.buffer.is_exclusive() || is_exposed(current);
    value = current;
    written = mirror->copy;
  }
  const size_t digest = digest_of(written);
  if (in_place) {
    accelerator().copy(transferred(distinct_part(written), 0), distinct_part(value));
    value.buffer.expect_writes();
  } else {
    value = transferred(written, 0);
  }
  const LockedMirror mirror(node);
  if (!in_place) mirror->replacement = value;
  mirror->digest = digest;
  mirror->batch = accelerator().open_batch();
  return value;
}

}  // namespace

bool is_host_scalar(const Tensor& tensor) {
  return !tensor.buffer && Extent(tensor).bytes == tensor.itemsize();
}

Tensor value_on(Node& node, DeviceType device) {
  if (device == DeviceType::cpu) return host_value(node);
  return device_of(node.value) == DeviceType::cpu ? uploaded(node) : refreshed(node);
}

const Tensor& host_value(Node& node) {
  if (device_of(node.value) == DeviceType::cpu) return node.value;
  Tensor value;
  uint64_t batch = 0;
  {
    const LockedMirror mirror(node);
    if (mirror->copy.buffer && !may_be_stale(node, *mirror)) return mirror->copy;
    value = accelerator_side(node, *mirror);
    batch = std::max(node.batch, mirror->batch);
  }
  Tensor copy = transferred(value, batch);
  const LockedMirror mirror(node);
  if (!mirror->copy.buffer) {
    mirror->copy = std::move(copy);
  } else if (may_be_stale(node, *mirror)) {
    std::memcpy(mirror->copy.buffer.data(), copy.buffer.data(), copy.buffer.bytes());
    if (mirror->was_lent) mirror->digest = digest_of(mirror->copy);
  }
  return mirror->copy;
}

const Strides& host_strides(Node& node) {
  if (device_of(node.value) != DeviceType::cpu) {
    if (const LockedMirror mirror(node); mirror->copy.buffer) return mirror->copy.strides;
  }
  return host_value(node).strides;
}

Tensor peek(Node& node) {
  const Tensor& value = node.value;
  const bool passing = device_of(value) != DeviceType::cpu && value.nbytes() > kSmallBytes &&
                       node.mirror.load() == nullptr;
  return passing ? transferred(value, node.batch) : host_value(node);
}

void release_spare_memory(Node& node, int64_t sibling_bytes) {
  // Less than a page is not worth a copy.
  constexpr int64_t kSlackBytes = 4096;
  const Buffer& buffer = node.value.buffer;
  if (!buffer || buffer.bytes() <= kSlackBytes) return;
  if (distinct_part(node.value).nbytes() + sibling_bytes >= buffer.bytes() / 4) return;
  // Other threads may be reading the shape, so that stays where it is.
  Tensor copy = packed(node.value);
  node.value.strides = copy.strides;
  node.value.data = copy.data;
  node.value.buffer = std::move(copy.buffer);
  if (device_of(node.value) != DeviceType::cpu) node.batch = accelerator().open_batch();
}

bool shares_memory(Node& node) {
  const auto is_shared = [](const Tensor& side) {
    return side.buffer && !side.buffer.is_exclusive();
  };
  if (device_of(node.value) == DeviceType::cpu || node.mirror.load() == nullptr) {
    return is_shared(node.value);
  }
  const LockedMirror mirror(node);
  return is_shared(accelerator_side(node, *mirror)) || is_shared(mirror->copy);
}

bool is_open_to_writes(Node& node) {
  const Buffer& buffer = node.value.buffer;
  if (buffer && (buffer.is_borrowed() || is_exposed(node.value))) return true;
  if (node.mirror.load() == nullptr) return false;
  const LockedMirror mirror(node);
  return mirror->loans > 0 || (mirror->replacement.buffer && is_exposed(mirror->replacement));
}

void copy_value(Node& source, Node& target) {
  if (device_of(source.value) == DeviceType::cpu) {
    target.value = packed(source.value);
    return;
  }
  with_graph_at_rest([&] {
    target.value = packed(refreshed(source));
    target.batch = accelerator().open_batch();
  });
}

void expose(const Buffer& buffer) {
  const std::lock_guard guard(exposed_lock);
  if (exposed_blocks == nullptr) exposed_blocks = new std::unordered_set<const std::byte*>;
  exposed_blocks.load()->insert(buffer.data());
}

void forget_exposure(const std::byte* block) noexcept {
  if (exposed_blocks == nullptr) return;
  const std::lock_guard guard(exposed_lock);
  exposed_blocks.load()->erase(block);
}

void begin_export(Node& node) {
  host_value(node);
  const LockedMirror mirror(node);
  ++mirror->loans;
  if (!std::exchange(mirror->was_lent, true) && device_of(node.value) != DeviceType::cpu) {
    mirror->digest = digest_of(mirror->copy);
  }
}

void end_export(Node& node) noexcept { --LockedMirror(node)->loans; }

bool is_ready(uint64_t batch) { return batch == 0 || accelerator().has_finished(batch); }

void wait_for_batch(uint64_t batch, const std::function<void()>& poll) {
  using Clock = std::chrono::steady_clock;
  // A sleep overshoots by a tenth of a millisecond, which only a long wait can afford.
  constexpr auto kSpin = std::chrono::milliseconds(20);
  constexpr auto kPollInterval = std::chrono::milliseconds(200);
  if (is_ready(batch)) return;
  const timeline::Span span("wait for the GPU");
  const Clock::time_point start = Clock::now();
  for (Clock::time_point polled = start; !is_ready(batch);) {
    const Clock::time_point now = Clock::now();
    if (now - start < kSpin) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
    if (poll && now - polled > kPollInterval) {
      poll();
      polled = Clock::now();
    }
  }
}

}  // namespace brazen
