#pragma once

// What the scheduler asks of a device.

#include <cstdint>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include "core/graph/op.h"
#include "core/schedule/task.h"
#include "core/tensor.h"

namespace brazen {

/// The figures and limits of brazen/memory.h, for one device.
class MemoryPool {
 public:
  virtual ~MemoryPool() = default;

  virtual int64_t active() = 0;
  virtual int64_t peak() = 0;
  virtual void reset_peak() = 0;
  virtual int64_t cached() = 0;
  virtual void clear_cache() = 0;
  virtual int64_t limit() = 0;
  /// These return the previous limit.
  virtual int64_t set_limit(int64_t bytes) = 0;
  virtual int64_t set_cache_limit(int64_t bytes) = 0;
};

MemoryPool& host_memory();

class Backend {
 public:
  virtual ~Backend() = default;

  /// Why the device cannot be used, or nothing. The first call starts the device.
  virtual std::string_view obstacle() { return {}; }
  virtual MemoryPool& memory() = 0;
  virtual Buffer allocate(int64_t bytes) = 0;
  /// Copies elements between tensors of one shape and item size that do not overlap. Both are on
  /// this device, except that the source may be a host scalar (`is_host_scalar`).
  virtual void copy(const Tensor& source, const Tensor& destination) = 0;
  virtual std::map<std::string, std::variant<std::string, int64_t>> info() const = 0;
};

/// What an accelerator keeps of a schedule's last run, so that the next need not prepare its
/// kernels.
class Replay {
 public:
  virtual ~Replay() = default;

  /// These enclose each run of the schedule, or of its first steps.
  virtual void begin() = 0;
  virtual void end() = 0;
  /// Does what `task.run()` would, and gives whether it left the outputs just as the last time. If
  /// `is_unchanged`, the parameters, shapes, strides and addresses are those of that time. Bit i of
  /// `same_arrays` says that input i is even the same array.
  virtual bool run(size_t step, Task& task, bool is_unchanged, uint32_t same_arrays) = 0;
};

/// A device with its own memory, whose kernels run in order, behind the host. Its work is cut into
/// batches, numbered from 1, so that reading one array need not wait for what was queued later.
/// Any thread may call it.
class Accelerator : public Backend {
 public:
  /// The batch that work queued now belongs to.
  virtual uint64_t open_batch() = 0;
  virtual void close_batch() = 0;
  /// Whether a batch has finished, which closes it if it was open. Throws what its kernels found.
  virtual bool has_finished(uint64_t batch) = 0;
  virtual std::unique_ptr<Replay> make_replay(size_t steps) = 0;
  /// Queues a copy of host bytes, which may change as soon as this returns.
  virtual void upload(const std::byte* source, std::byte* destination, int64_t bytes) = 0;
  /// Copies bytes that no unfinished batch writes to the host.
  virtual void download(const std::byte* source, std::byte* destination, int64_t bytes) = 0;
};

/// Null if the build has no such back end.
Backend* backend_for(DeviceType device);
void register_backend(DeviceType device, Backend* backend);
inline Accelerator& accelerator() {
  return static_cast<Accelerator&>(*backend_for(DeviceType::gpu));
}

inline DeviceType device_of(const Tensor& tensor) {
  return tensor.buffer ? tensor.buffer.device() : DeviceType::cpu;
}

/// Whether a tensor is one value, however it is broadcast, that a node holds in itself.
bool is_host_scalar(const Tensor& tensor);

}  // namespace brazen
