#include "cuda/device/driver_memory.h"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "cuda/device/device.h"
#include "cuda/launch/launch.h"

namespace brazen::cuda {
namespace {

std::byte* taken(CUresult result, CUdeviceptr address, const char* call) {
  if (result == CUDA_ERROR_OUT_OF_MEMORY) return nullptr;
  check(result, call);
  return reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
}

class StreamOrderedPool final : public DriverMemory {
 public:
  explicit StreamOrderedPool(GpuDevice& device) : device_(device) {
    CUmemPoolProps properties = {};
    properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    BRAZEN_DRIVER(cuMemPoolCreate, &pool_, &properties);
    cuuint64_t keep_all = UINT64_MAX;
    BRAZEN_DRIVER(cuMemPoolSetAttribute, pool_, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &keep_all);
  }

  std::byte* take(int64_t bytes) override {
    CUdeviceptr address = 0;
    // Not `queue()`: launches that are held back cannot be using this memory.
    const CUresult result = BRAZEN_SYMBOL(driver(), cuMemAllocFromPoolAsync)(
        &address, bytes, pool_, device_.properties().queue);
    return taken(result, address, "cuMemAllocFromPoolAsync");
  }

  void release(std::byte* data, int64_t bytes) override {
    never_replay();
    device_.launches().release(
        [data](CUstream stream) { BRAZEN_DRIVER(cuMemFreeAsync, address_of(data), stream); },
        bytes);
  }

  void trim_to(int64_t bytes) override { BRAZEN_DRIVER(cuMemPoolTrimTo, pool_, bytes); }

  int64_t reserved() const override {
    cuuint64_t bytes = 0;
    BRAZEN_DRIVER(cuMemPoolGetAttribute, pool_, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &bytes);
    return static_cast<int64_t>(bytes);
  }

 private:
  GpuDevice& device_;
  CUmemoryPool pool_ = nullptr;
};

/// `cuMemFree` waits for the whole device, so released blocks are kept. All kernels run on one
/// queue, so the next user of a block need not wait.
class CachedAllocations final : public DriverMemory {
 public:
  explicit CachedAllocations(GpuDevice& device) : device_(device) {}

  std::byte* take(int64_t bytes) override {
    std::byte* data = nullptr;
    if (const auto fit = unused_.lower_bound(bytes);
        fit != unused_.end() && fit->first <= bytes + bytes / 8) {
      std::tie(bytes, data) = *fit;
      unused_.erase(fit);
    } else {
      // Sizes that keep growing, as a KV cache's do, would otherwise fill the card.
      if (reserved_ > 2 * peak_) trim_to(peak_);
      CUdeviceptr address = 0;
      const CUresult result = BRAZEN_SYMBOL(driver(), cuMemAlloc)(&address, bytes);
      data = taken(result, address, "cuMemAlloc");
      if (data == nullptr) return nullptr;
      reserved_ += bytes;
    }
    in_use_.emplace(data, bytes);
    used_ += bytes;
    peak_ = std::max(peak_, used_);
    return data;
  }

  void release(std::byte* data, int64_t /*asked*/) override {
    const int64_t bytes = in_use_.extract(data).mapped();
    used_ -= bytes;
    unused_.emplace(bytes, data);
  }

  void trim_to(int64_t bytes) override {
    device_.finish_queue();
    while (reserved_ > bytes && !unused_.empty()) {
      const auto smallest = unused_.extract(unused_.begin());
      reserved_ -= smallest.key();
      BRAZEN_DRIVER(cuMemFree, address_of(smallest.mapped()));
    }
  }

  int64_t reserved() const override { return reserved_; }

 private:
  GpuDevice& device_;
  std::unordered_map<std::byte*, int64_t> in_use_;
  std::multimap<int64_t, std::byte*> unused_;
  int64_t reserved_ = 0, used_ = 0, peak_ = 0;
};

}  // namespace

std::unique_ptr<DriverMemory> DriverMemory::create(GpuDevice& device) {
  if (device.properties().has_memory_pools) return std::make_unique<StreamOrderedPool>(device);
  return std::make_unique<CachedAllocations>(device);
}

}  // namespace brazen::cuda
