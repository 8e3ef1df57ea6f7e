#pragma once

// A GPU, and all that the library keeps for it. Launchers reach the current one through free
// functions, such as `gpu()`, `allocate()` and `launch()`.

#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <typeindex>
#include <unordered_map>

#include "core/runtime/backend.h"
#include "cuda/device/allocator.h"
#include "cuda/device/collective.h"
#include "cuda/device/driver.h"
#include "cuda/device/faults.h"
#include "cuda/launch/cubin_cache.h"
#include "cuda/launch/kernel_cache.h"
#include "cuda/launch/queue.h"

namespace brazen::cuda {

/// Making one touches no driver: it starts when it is first asked for its `obstacle`.
class GpuDevice final : public Accelerator {
 public:
  std::string_view obstacle() override;
  Allocator& memory() override { return allocator_; }
  Buffer allocate(int64_t bytes) override;
  void copy(const Tensor& source, const Tensor& destination) override;
  std::map<std::string, std::variant<std::string, int64_t>> info() const override;

  uint64_t open_batch() override { return open_batch_.load(); }
  void close_batch() override;
  bool has_finished(uint64_t batch) override;
  std::unique_ptr<Replay> make_replay(size_t steps) override;
  void upload(const std::byte* source, std::byte* destination, int64_t bytes) override;
  void download(const std::byte* source, std::byte* destination, int64_t bytes) override;

  // gpu.h describes these.
  bool is_started() const { return state_.load(std::memory_order_acquire) == State::started; }
  const Gpu& properties();
  void activate();
  CUstream queue();
  void finish_queue();

  /// Whether no kernel that is still to finish writes to the memory.
  bool is_settled(const Buffer& memory) const;
  /// In a forked child, whose parent's GPU is not its own to use.
  void disown();

  KernelCache& kernels() { return kernels_; }
  const CubinCache& cubins() const { return cubins_; }
  LaunchQueue& launches() { return launches_; }
  FaultFlags& faults() { return faults_; }
  QueuedCollectives& collectives() { return collectives_; }

  /// The handles and plans that a library, such as cuBLASLt, keeps for this device. They are made
  /// at first use.
  template <class Handles>
  Handles& library_handles() {
    const std::lock_guard guard(handles_lock_);
    std::shared_ptr<void>& handles = handles_[typeid(Handles)];
    if (!handles) handles = std::make_shared<Handles>();
    return *static_cast<Handles*>(handles.get());
  }

 private:
  enum class State : uint8_t { idle, starting, started, failed, forked };

  void start();
  void record_end_of_batch();

  std::atomic<State> state_{State::idle};
  std::once_flag start_once_;
  std::string obstacle_;
  Gpu properties_;
  CUstream downloads_ = nullptr;  // Not the queue, where later work may be waiting.

  Allocator allocator_{*this};
  KernelCache kernels_;
  CubinCache cubins_;
  LaunchQueue launches_;
  FaultFlags faults_{*this};
  QueuedCollectives collectives_;

  std::mutex handles_lock_;
  std::unordered_map<std::type_index, std::shared_ptr<void>> handles_;

  std::mutex batches_lock_;
  std::array<CUevent, 256> batch_ends_ = {};
  uint64_t recorded_batch_ = 0;  // The last whose end is on the queue.
  std::atomic<uint64_t> open_batch_{1};
  std::atomic<uint64_t> finished_batch_{0};
};

/// The one that this process uses: the first that CUDA_VISIBLE_DEVICES leaves.
GpuDevice& device();

/// The one that a GPU kernel's task was handed.
inline GpuDevice& device(const Task& task) { return static_cast<GpuDevice&>(task.backend()); }

}  // namespace brazen::cuda
