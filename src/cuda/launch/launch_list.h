#pragma once

// Kernel launches as plain data.

#include <cuda.h>

#include <cstddef>
#include <span>
#include <vector>

namespace brazen::cuda {

/// A launch but for its arguments.
struct KernelCall {
  friend bool operator==(const KernelCall&, const KernelCall&) = default;

  CUfunction function;
  unsigned grid[3], block[3];
  unsigned shared_bytes;
  bool overlaps;
};

/// `arguments` points to a pointer to each parameter.
CUresult launch_now(const KernelCall& call, void** arguments, CUstream stream);

/// Launches of kernels that each take one struct.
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

  void clear() {
    calls_.clear();
    bytes_.clear();
    starts_.resize(1);
  }

 private:
  std::vector<KernelCall> calls_;
  std::vector<std::byte> bytes_;
  std::vector<size_t> starts_ = {0};
};

}  // namespace brazen::cuda
