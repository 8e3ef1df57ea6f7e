#pragma once

// Work for the GPU's stream, as plain data.

#include <cuda.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

namespace brazen::cuda {

/// A launch but for its arguments.
struct KernelCall {
  friend bool operator==(const KernelCall&, const KernelCall&) = default;

  CUfunction function;
  unsigned grid[3], block[3];
  unsigned shared_bytes;
  bool overlaps, prefetches;
};

/// `arguments` points to a pointer to each parameter.
CUresult launch_now(const KernelCall& call, void** arguments, CUstream stream);

using LibraryCall = std::function<void(CUstream)>;

/// The launch of a kernel that takes one struct, or else a library's call.
struct Command {
  void assign(const KernelCall& kernel, std::span<const std::byte> bytes);
  void assign(LibraryCall work);
  void run(CUstream stream) const;
  /// The kernel or the library's call.
  const void* callee() const {
    return library ? static_cast<const void*>(library.get()) : call.function;
  }

  /// Commands of one version are equal, so a replay need not look at their arguments.
  uint64_t version = 0;
  /// The version of the Upcoming that the arguments start with, or 0 if that is empty.
  uint64_t upcoming_version = 0;
  std::shared_ptr<const LibraryCall> library;
  KernelCall call = {};
  std::vector<std::byte> arguments;
};

/// A number that was never given before.
uint64_t next_version();

using Commands = std::span<Command* const>;

}  // namespace brazen::cuda
