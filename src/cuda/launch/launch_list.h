#pragma once

// Kernel launches as plain data.

#include <cuda.h>

#include <cstddef>
#include <cstring>
#include <functional>
#include <memory>
#include <span>
#include <vector>

namespace brazen::cuda {

/// A launch but for its arguments.
struct KernelCall {
  friend bool operator==(const KernelCall&, const KernelCall&) = default;

  CUfunction function;  ///< Null for a library's call.
  unsigned grid[3], block[3];
  unsigned shared_bytes;
  bool overlaps, prefetches;
};

using LibraryCall = std::function<void(CUstream)>;

/// `arguments` points to a pointer to each parameter.
CUresult launch_now(const KernelCall& call, void** arguments, CUstream stream);

/// Launches of kernels that each take one struct, and calls of libraries.
class LaunchList {
 public:
  size_t size() const { return calls_.size(); }
  const KernelCall& call(size_t i) const { return calls_[i]; }
  std::span<const std::byte> arguments(size_t i) const {
    return {bytes_.data() + starts_[i], bytes_.data() + starts_[i + 1]};
  }

  std::byte* start_of_arguments(size_t i) { return bytes_.data() + starts_[i]; }

  void add(const KernelCall& call, std::span<const std::byte> arguments) {
    calls_.push_back(call);
    bytes_.insert(bytes_.end(), arguments.begin(), arguments.end());
    starts_.push_back(bytes_.size());
  }

  /// The list owns the call, and its arguments are the call's address.
  void add(std::shared_ptr<const LibraryCall> call) {
    const LibraryCall* const address[] = {call.get()};
    add({}, std::as_bytes(std::span(address)));
    libraries_.push_back(std::move(call));
  }
  const LibraryCall& library(size_t i) const {
    const LibraryCall* address[1] = {};
    std::memcpy(static_cast<void*>(address), arguments(i).data(), sizeof(address));
    return *address[0];
  }
  /// Adds launch `i` of another list.
  void add(const LaunchList& other, size_t i) {
    add(other.call(i), other.arguments(i));
    if (other.call(i).function != nullptr) return;
    libraries_.insert(libraries_.end(), other.libraries_.begin(), other.libraries_.end());
  }

  void clear() {
    libraries_.clear();
    calls_.clear();
    bytes_.clear();
    starts_.resize(1);
  }

 private:
  std::vector<KernelCall> calls_;
  std::vector<std::byte> bytes_;
  std::vector<std::shared_ptr<const LibraryCall>> libraries_;
  std::vector<size_t> starts_ = {0};
};

}  // namespace brazen::cuda
