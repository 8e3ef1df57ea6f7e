#pragma once

// The CUDA back end: its settings, memory that is shared with other libraries, and users' kernels.

#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "brazen/array.h"

namespace brazen::cuda {

/// The CUDA release that the library was built for, such as 13000, or 0 if it has no CUDA back end.
int toolkit_version();

/// Adds a folder whose `lib` may hold CUDA's run-time libraries and whose `include` may hold its
/// headers. Such folders are searched before the system's.
void add_toolkit_directory(std::string path);

/// Compiles an instance of one of the library's own kernels, which needs NVRTC but no GPU:
/// `compile_kernel("copy.cuh", "transpose<uint32_t>", 80)`. Gives the code, or throws with the
/// compiler's message.
std::string compile_kernel(const std::string& header, const std::string& instance,
                           int architecture);

/// An array's elements in the GPU's memory, ready for use on any stream.
struct SharedMemory {
  void* data;
  Strides strides;
  std::shared_ptr<const void> owner;  ///< Keeps the memory alive.
  bool is_copy;
};

/// Evaluates, and gives the array's own memory, unless that is on the host, borrowed or reversed,
/// or a copy is asked for.
SharedMemory share(const array& a, bool copied = false);

/// As `array::borrow`, for the GPU's memory. It first waits for the work on every stream. If the
/// elements are `copied`, `release` has run by the time that it returns.
array borrow(void* data, const Shape& shape, const Strides& strides, Dtype dtype,
             std::function<void()> release, bool copied = false);

/// A kernel's body, and the names by which it knows its arrays.
struct KernelDefinition {
  std::string name;
  std::vector<std::string> input_names, output_names;
  std::string source;
  std::string header;  ///< Goes before the kernel.
};

struct KernelLaunch {
  std::vector<Shape> output_shapes;
  std::vector<Dtype> output_dtypes;
  std::array<int64_t, 3> grid;  ///< In threads. It is rounded up to whole threadgroups.
  std::array<int64_t, 3> threadgroup;
  int64_t shared_memory = 0;
  std::optional<double> init_value;  ///< Fills the outputs first.
  bool ensure_row_contiguous = true;
};

using TemplateArgument = std::variant<bool, int, Dtype>;
/// Types and constants that the body can name.
using Template = std::vector<std::pair<std::string, TemplateArgument>>;
using KernelScalar = std::variant<bool, int, float>;

/// Applies a kernel. It is compiled when its outputs are evaluated, which raises any error in it.
Arrays run_kernel(const KernelDefinition& definition, const Arrays& inputs,
                  const KernelLaunch& launch, const Template& arguments = {});
/// The program that `run_kernel` would compile.
std::string kernel_program(const KernelDefinition& definition, const Arrays& inputs,
                           const KernelLaunch& launch, const Template& arguments = {});

/// Applies a kernel in PTX or a cubin, whose parameters are the inputs, the outputs and the
/// scalars.
Arrays run_compiled_kernel(const std::string& name, const std::string& code, const Arrays& inputs,
                           const KernelLaunch& launch, const std::vector<KernelScalar>& scalars);

}  // namespace brazen::cuda
