#pragma once

#include <cuda.h>

#include <deque>
#include <functional>
#include <future>
#include <mutex>
#include <string>
#include <string_view>
#include <unordered_map>

namespace brazen::cuda {

struct Cubin;
struct KernelSource;

struct LoadedKernel {
  std::string name;
  CUfunction function = nullptr;
  size_t first_parameter_bytes = 0;
  int max_threads = 0, max_shared_bytes = 0;
};

/// A kernel that may still be with the compiler.
struct GpuKernel {
  static GpuKernel of(LoadedKernel kernel);

  bool is_ready() const {
    return code.wait_for(std::chrono::seconds()) == std::future_status::ready;
  }
  /// Waits for the compiler, and throws what that threw.
  const LoadedKernel& loaded() const { return code.get(); }

  std::shared_future<LoadedKernel> code;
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
  /// For `make`. Takes the machine code from the cache on disk, or else compiles it. A model's
  /// first step needs dozens of kernels, so those that cannot fail are compiled side by side, and
  /// the launch queue waits for them.
  GpuKernel build(const KernelSource& source, bool can_fail);

 private:
  struct TextHash {
    using is_transparent = void;
    size_t operator()(std::string_view text) const { return std::hash<std::string_view>()(text); }
  };

  std::mutex lock_;
  std::unordered_map<std::string, GpuKernel, TextHash, std::equal_to<>> kernels_;
  std::deque<GpuKernel> compiling_;  ///< Oldest first.
};

LoadedKernel load_kernel(const Cubin& cubin, std::string name);

}  // namespace brazen::cuda
