#pragma once

// Finds kernels, compiling them on first use, and puts them on the queue.
//
// A kernel is a template in namespace brazen::cuda, in a header of cuda/kernels/. It takes one
// `const __grid_constant__` struct, declared in a plain header that the host includes too:
//
//   launch(kernel("scan.cuh", "scan_rows", x.dtype, reverse), {rows, 256}, ScanArgs{...});

#include <string>
#include <string_view>

#include "core/error.h"
#include "cuda/device/gpu.h"

namespace brazen::cuda {

struct Cubin;
struct GpuKernel;
struct KernelSource;

/// The type that a kernel stores a dtype's elements as: "float", "BFloat". See kernels/types.cuh.
std::string_view type_name(Dtype dtype);
/// The unsigned dtype of the same size, for kernels that only move elements.
Dtype word_of(Dtype dtype);

/// `instance` is the kernel's name with its template arguments.
const GpuKernel& find_kernel(std::string_view header, std::string_view instance);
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
  return find_kernel(header, instance_of(name, arguments...));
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

/// The bytes in each of a kernel's parameters.
Shape parameter_sizes(const GpuKernel& kernel);

/// How many of a kernel's blocks one multiprocessor can hold at once.
int resident_blocks(const GpuKernel& kernel, int threads, int64_t shared_bytes = 0);

}  // namespace brazen::cuda
