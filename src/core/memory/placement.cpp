#include "core/memory/placement.h"

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <numeric>
#include <optional>
#include <span>
#include <thread>

#include "core/memory/file_mapping.h"
#include "core/runtime/backend.h"
#include "core/runtime/engine.h"
#include "core/runtime/timeline.h"
#include "core/system/fork.h"

namespace brazen {
namespace {

// `item` is often called again on one array, such as a token.
constexpr int64_t kSmallBytes = 4096;

/// Guards every mirror. No transfer runs under it.
constinit std::mutex mirrors_lock;
const RegisterForkHandlers kFork(ForkRank::mirrors, mirrors_lock);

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

std::span<const std::byte> bytes_of(const Tensor& tensor) {
  const Extent extent(tensor);
  return {tensor.data - extent.before_first, static_cast<size_t>(extent.bytes)};
}

Buffer snapshot_of(const Tensor& host) {
  const std::span<const std::byte> bytes = bytes_of(host);
  Buffer snapshot = Buffer::allocate(std::ssize(bytes));
  std::ranges::copy(bytes, snapshot.data());
  return snapshot;
}

bool matches(const Tensor& host, const Buffer& snapshot) {
  return snapshot.bytes() == 0 ||
         std::memcmp(bytes_of(host).data(), snapshot.data(), snapshot.bytes()) == 0;
}

bool is_foreign(const Tensor& tensor) {
  return tensor.buffer && tensor.buffer.is_borrowed() && !is_mapped(tensor.buffer);
}

/// Whether the memory is another library's, or the accelerator's and was exported to one.
bool is_foreign_writable(const Tensor& tensor) {
  return is_foreign(tensor) || (tensor.buffer && tensor.buffer.is_exported());
}

const Tensor& accelerator_side(const Node& node, const Mirror& mirror) {
  return mirror.replacement.buffer ? mirror.replacement : node.value;
}

/// For when an export ends or a write-back has been queued.
void drop_spent_snapshot(const Node& node, Mirror& mirror) {
  if (mirror.exports > 0 || !mirror.snapshot) return;
  if (device_of(node.value) == DeviceType::cpu) {
    if (!matches(node.value, mirror.snapshot)) mirror.copy = {};
    mirror.snapshot = {};
  } else if (matches(mirror.copy, mirror.snapshot)) {
    mirror.snapshot = {};
  }
}

/// A value on the host, on the accelerator. While it is borrowed or exported, it crosses each time.
Tensor uploaded(Node& node) {
  if (is_foreign(node.value)) return transferred(node.value, 0);
  std::optional<uint64_t> version;
  {
    const LockedMirror mirror(node);
    if (mirror->exports > 0) {
      mirror->copy = {};
      mirror->snapshot = {};
    } else if (mirror->copy.buffer && !is_foreign_writable(mirror->copy)) {
      return mirror->copy;
    } else {
      version = mirror->version;
    }
  }
  Tensor copy = transferred(node.value, 0);
  if (const LockedMirror mirror(node); mirror->version == version) mirror->copy = copy;
  return copy;
}

/// Brings into a mirror on the host what another library has written on the accelerator. An element
/// that was written on both sides keeps the host's value.
void merge(const Tensor& downloaded, Mirror& mirror) {
  const std::byte* const fresh = downloaded.buffer.data();
  std::byte* const host = mirror.copy.buffer.data();
  const int64_t bytes = mirror.copy.buffer.bytes(), size = mirror.copy.itemsize();
  if (!mirror.snapshot) {
    std::memcpy(host, fresh, bytes);
    return;
  }
  if (matches(downloaded, mirror.snapshot)) return;
  const std::byte* const agreed = mirror.snapshot.data();
  for (int64_t at = 0; at < bytes; at += size) {
    const auto is_unwritten = [&](const std::byte* side) {
      return std::memcmp(side + at, agreed + at, size) == 0;
    };
    if (!is_unwritten(fresh) && is_unwritten(host)) std::memcpy(host + at, fresh + at, size);
  }
  mirror.snapshot = downloaded.buffer;
}

/// A value on the accelerator, with whatever was written to its mirror.
Tensor written_back(Node& node) {
  {
    const LockedMirror mirror(node);
    if (!mirror->snapshot || matches(mirror->copy, mirror->snapshot)) {
      return accelerator_side(node, *mirror);
    }
  }
  // This merges the writes of the other side. An export may go on writing, so a snapshot is sent.
  Tensor sent = host_value(node), value;
  bool in_place = false;
  {
    const LockedMirror mirror(node);
    sent.buffer = snapshot_of(sent);
    sent.data = sent.buffer.data() + Extent(sent).before_first;
    const Tensor& current = accelerator_side(node, *mirror);
    // Other arrays in this memory may have mirrors of their own, which must go on being true.
    in_place = current.buffer.is_exclusive() || current.buffer.is_exported();
    value = current;
  }
  if (in_place) {
    accelerator().copy(transferred(distinct_part(sent), 0), distinct_part(value));
    value.buffer.expect_writes();
  } else {
    value = transferred(sent, 0);
  }
  const LockedMirror mirror(node);
  if (!in_place) mirror->replacement = value;
  mirror->batch = accelerator().open_batch();
  mirror->snapshot = sent.buffer;
  ++mirror->version;
  drop_spent_snapshot(node, *mirror);
  return value;
}

}  // namespace

bool is_host_scalar(const Tensor& tensor) {
  return !tensor.buffer && Extent(tensor).bytes == tensor.itemsize();
}

Tensor value_on(Node& node, DeviceType device) {
  if (device == DeviceType::cpu) return host_value(node);
  return device_of(node.value) == DeviceType::cpu ? uploaded(node) : written_back(node);
}

const Tensor& host_value(Node& node) {
  if (device_of(node.value) == DeviceType::cpu) return node.value;
  while (true) {
    Tensor value;
    uint64_t batch = 0, version = 0;
    {
      const LockedMirror mirror(node);
      const Tensor& current = accelerator_side(node, *mirror);
      if (mirror->copy.buffer && !is_foreign_writable(current)) return mirror->copy;
      value = current;
      batch = std::max(node.batch, mirror->batch);
      version = mirror->version;
    }
    Tensor downloaded = transferred(value, batch);
    const LockedMirror mirror(node);
    if (mirror->version != version) continue;
    if (!mirror->copy.buffer) {
      mirror->copy = std::move(downloaded);
    } else if (is_foreign_writable(value)) {
      merge(downloaded, *mirror);
    }
    return mirror->copy;
  }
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
  if (is_foreign_writable(node.value)) return true;
  if (node.mirror.load() == nullptr) return false;
  const LockedMirror mirror(node);
  return mirror->exports > 0 || is_foreign_writable(mirror->replacement);
}

void copy_value(Node& source, Node& target) {
  if (device_of(source.value) == DeviceType::cpu) {
    target.value = packed(source.value);
    return;
  }
  with_eval_lock(DeviceType::gpu, [&] {
    target.value = packed(written_back(source));
    target.batch = accelerator().open_batch();
  });
}

void begin_export(Node& node) {
  const Tensor& host = host_value(node);
  const LockedMirror mirror(node);
  // Borrowed memory goes out read-only.
  const bool is_borrowed = node.value.buffer && node.value.buffer.is_borrowed();
  if (mirror->copy.buffer && !mirror->snapshot && !is_borrowed)
    mirror->snapshot = snapshot_of(host);
  ++mirror->exports;
  ++mirror->version;
}

void end_export(Node& node) noexcept {
  const LockedMirror mirror(node);
  --mirror->exports;
  drop_spent_snapshot(node, *mirror);
}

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
