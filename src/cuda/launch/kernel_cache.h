#pragma once

#include <cuda.h>

#include <functional>
#include <mutex>
#include <string>
#include <string_view>
#include <unordered_map>

namespace brazen::cuda {

struct Cubin;
struct KernelSource;

struct GpuKernel {
  std::string name;
  CUfunction function = nullptr;
  size_t first_parameter_bytes = 0;
  int max_threads = 0, max_shared_bytes = 0;
};

/// The kernels that a device has loaded. They stay until the process ends.
class KernelCache {
 public:
  /// Calls `make` unless there is a kernel with that key.
  template <class Make>
  const GpuKernel& get(std::string_view key, const Make& make) {
    const std::lock_guard guard(lock_);
    const auto found = kernels_.find(key);
    return found != kernels_.end() ? found->second : kernels_.emplace(key, make()).first->second;
  }

 private:
  struct TextHash {
    using is_transparent = void;
    size_t operator()(std::string_view text) const { return std::hash<std::string_view>()(text); }
  };

  std::mutex lock_;
  std::unordered_map<std::string, GpuKernel, TextHash, std::equal_to<>> kernels_;
};

GpuKernel load_kernel(const Cubin& cubin, std::string name);
/// Takes the machine code from the cache on disk, or else compiles it.
GpuKernel build_kernel(const KernelSource& source);

}  // namespace brazen::cuda
