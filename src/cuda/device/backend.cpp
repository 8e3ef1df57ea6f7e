#include "core/runtime/backend.h"

#include <array>
#include <atomic>
#include <mutex>

#include "cuda/device/allocator.h"
#include "cuda/device/collective.h"
#include "cuda/device/driver.h"
#include "cuda/device/faults.h"
#include "cuda/tensors.h"

namespace brazen::cuda {
namespace {

class CudaBackend final : public Accelerator {
 public:
  CudaBackend() { register_backend(DeviceType::gpu, this); }

  std::string_view obstacle() override { return cuda::obstacle(); }
  MemoryPool& memory() override { return device_memory(); }
  Buffer allocate(int64_t bytes) override { return cuda::allocate(bytes); }

  void copy(const Tensor& source, const Tensor& destination) override {
    cuda::copy(source, destination);
  }

  std::map<std::string, std::variant<std::string, int64_t>> info() const override {
    activate();
    size_t free_bytes = 0, total_bytes = 0;
    BRAZEN_DRIVER(cuMemGetInfo, &free_bytes, &total_bytes);
    const Gpu& own = gpu();
    return {{"architecture", cat("sm_", own.architecture)},
            {"device_name", own.name},
            {"compute_capability_major", int64_t{own.architecture / 10}},
            {"compute_capability_minor", int64_t{own.architecture % 10}},
            {"multiprocessors", int64_t{own.processors}},
            {"driver_version", int64_t{own.driver_version}},
            {"free_memory", static_cast<int64_t>(free_bytes)},
            {"memory_size", own.memory_bytes},
            {"total_memory", own.memory_bytes}};
  }

  uint64_t open_batch() override { return open_.load(); }

  void close_batch() override {
    activate();
    const std::lock_guard guard(lock_);
    close();
  }

  bool has_finished(uint64_t batch) override {
    if (batch <= finished_.load(std::memory_order_acquire)) return true;
    activate();
    const std::lock_guard guard(lock_);
    if (batch > recorded_) close();
    // An event that was used again stands for a later batch, which is only a longer wait.
    const CUresult result = BRAZEN_SYMBOL(driver(), cuEventQuery)(ends_[batch % ends_.size()]);
    if (result == CUDA_ERROR_NOT_READY) return false;
    check(result, "A kernel");
    check_collectives(batch);
    throw_faults(batch);
    finished_ = std::max(finished_.load(), batch);
    return true;
  }

  bool is_settled(const Buffer& memory) const {
    return memory.written_by(open_.load()) <= finished_.load(std::memory_order_acquire);
  }

  void upload(const std::byte* source, std::byte* destination, int64_t bytes) override {
    if (bytes > 0)
      BRAZEN_DRIVER(cuMemcpyHtoDAsync, address_of(destination), source, bytes, queue());
  }

  void download(const std::byte* source, std::byte* destination, int64_t bytes) override {
    if (bytes == 0) return;
    activate();
    // Not the queue, where later work may be waiting.
    static CUstream reads = [] {
      CUstream stream = nullptr;
      BRAZEN_DRIVER(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
      return stream;
    }();
    BRAZEN_DRIVER(cuMemcpyDtoHAsync, destination, address_of(source), bytes, reads);
    BRAZEN_DRIVER(cuStreamSynchronize, reads);
  }

 private:
  /// The number moves on first. So a launch that read it afterwards is before that batch's end.
  void close() {
    const uint64_t batch = open_++;
    CUevent& end = ends_[batch % ends_.size()];
    if (end == nullptr) BRAZEN_DRIVER(cuEventCreate, &end, CU_EVENT_DISABLE_TIMING);
    BRAZEN_DRIVER(cuEventRecord, end, queue());
    recorded_ = batch;
  }

  std::mutex lock_;
  std::array<CUevent, 256> ends_ = {};
  uint64_t recorded_ = 0;  // The last batch whose end is on the queue.
  std::atomic<uint64_t> open_{1};
  std::atomic<uint64_t> finished_{0};
};

// Never destroyed, since the background thread may still be using it at exit.
const CudaBackend* const kBackend = new CudaBackend;

}  // namespace

bool is_settled(const Tensor& tensor) { return kBackend->is_settled(tensor.buffer); }

}  // namespace brazen::cuda
