#pragma once

// Finds kernels, compiling them on first use, and puts them on the queue.
//
// A kernel is a template in namespace brazen::cuda, in a header of cuda/kernels/. It takes one
// `const __grid_constant__` struct, declared in a plain header that the host includes too:
//
//   launch(kernel("scan.cuh", "scan_rows", x.dtype, reverse), {rows, 256}, ScanArgs{...});
//
// A launcher is a kernel's prepare step. What it launches is recorded, and replayed without it for
// as long as its task's parameters, shapes, strides and addresses stay the same (see replay.h).

#include <functional>
#include <string>
#include <string_view>

#include "core/error.h"
#include "cuda/device/gpu.h"
#include "cuda/kernels/upcoming.h"

namespace brazen::cuda {

struct Cubin;
struct GpuKernel;
struct KernelSource;

/// The type that a kernel stores a dtype's elements as: "float", "BFloat". See kernels/types.cuh.
std::string_view type_name(Dtype dtype);
/// The unsigned dtype of the same size, for kernels that only move elements.
Dtype word_of(Dtype dtype);

/// What tells an instance from all others, as a few bytes that take no formatting.
class KernelKey {
 public:
  template <class... Parts>
  void add(const Parts&... parts) {
    (add_part(parts), ...);
  }
  std::string_view bytes() const { return {bytes_.data(), bytes_.size()}; }

 private:
  template <class T>
  void add_part(const T& part) {
    if constexpr (std::is_convertible_v<T, std::string_view>) {
      const std::string_view text = part;
      bytes_.append(text.begin(), text.end());
      bytes_.push_back(0);
    } else {
      // As in a varint, a set top bit says that more follows.
      auto number = static_cast<uint64_t>(part);
      for (; number >= 128; number >>= 7) bytes_.push_back(static_cast<char>(number | 128));
      bytes_.push_back(static_cast<char>(number));
    }
  }

  SmallVector<char, 128> bytes_;
};

struct KernelName {
  std::string_view header;
  std::string instance;  ///< The kernel's name with its template arguments.
};

/// Calls `name` only if the kernel is not loaded yet.
const GpuKernel& find_kernel(const KernelKey& key, const std::function<KernelName()>& name);
/// A kernel from other source, or one that is compiled already.
const GpuKernel& find_kernel(const KernelSource& source);
const GpuKernel& find_kernel(const Cubin& cubin);

/// Appends C++ text for a template argument: a Dtype as its type, a bool, an integer, or text as it
/// stands.
template <class T>
void append_argument(std::string& text, const T& value) {
  if constexpr (std::is_same_v<T, Dtype>) {
    text += type_name(value);
  } else if constexpr (std::is_same_v<T, bool>) {
    text += value ? "true" : "false";
  } else {
    append_text(text, value);
  }
}

/// "name<arguments...>"
template <class... Arguments>
std::string instance_of(std::string_view name, const Arguments&... arguments) {
  std::string text;
  text.reserve(96);
  text += name;
  if constexpr (sizeof...(Arguments) > 0) {
    text += '<';
    ((append_argument(text, arguments), text += ','), ...);
    text.back() = '>';
  }
  return text;
}

/// Never specialise on a length that changes from call to call: each instance is a compilation.
template <class... Arguments>
const GpuKernel& kernel(std::string_view header, std::string_view name,
                        const Arguments&... arguments) {
  KernelKey key;
  key.add(name, header, arguments...);
  const auto spell = [&] { return KernelName{header, instance_of(name, arguments...)}; };
  return find_kernel(key, std::cref(spell));
}

struct Dim3 {
  Dim3(int64_t across = 1, int64_t down = 1, int64_t deep = 1) : x(across), y(down), z(deep) {}
  int64_t x, y, z;
};

/// A grid may have 2^31 - 1 blocks in x, but only this many in y and z.
inline constexpr int64_t kMaxGridHeight = 65535;

struct Launch {
  Dim3 grid;  ///< In blocks. Nothing runs if there are none.
  Dim3 block;
  int64_t shared_bytes = 0;  ///< Dynamic, up to `gpu().shared_bytes`.
  /// On sm_90 and later, lets the kernel start while the one before is finishing. Every thread must
  /// then call `await_inputs()` before it reads or writes global memory, or exits. Only memory
  /// that `is_settled` may be read sooner.
  bool overlaps = false;
  /// Whether the kernel's struct starts with an empty Upcoming, which `announce` may fill in.
  bool prefetches = false;
};

/// For a kernel with any parameters: `arguments` points to a pointer to each.
void launch_with(const GpuKernel& kernel, const Launch& shape, void** arguments);
/// Fails if the kernel's struct does not have `bytes` bytes.
void launch_struct(const GpuKernel& kernel, const Launch& shape, const void* arguments,
                   size_t bytes);

template <class Arguments>
void launch(const GpuKernel& kernel, const Launch& shape, const Arguments& arguments) {
  launch_struct(kernel, shape, &arguments, sizeof(Arguments));
}

/// Runs a library's call now, and again in each replay, where it may become part of a CUDA graph.
/// So it must own all that it needs, and put work on the given stream and nowhere else.
void launch_library(std::function<void(CUstream_st*)> call);

/// Gives `upcoming` to the last launch that `prefetches`, if that is still held back.
void announce(const Upcoming& upcoming);

/// For a launcher that depends on more than its task, and so must run every time.
void never_replay();

/// The bytes in each of a kernel's parameters.
Shape parameter_sizes(const GpuKernel& kernel);

}  // namespace brazen::cuda
