#pragma once

// Turns kernel source into a GPU's code, with NVRTC.

#include <string>
#include <vector>

namespace brazen::cuda {

/// One kernel to compile. The text may include the embedded headers and the toolkit's.
struct KernelSource {
  std::string text;
  std::string instance;  ///< The kernel's qualified name, with its template arguments.
  std::vector<std::string> options;
};

struct Cubin {
  std::string symbol;
  std::string image;
};

/// An instance of a kernel in a header of cuda/kernels/, both named as `kernel` takes them.
KernelSource own_kernel(std::string_view header, std::string_view instance);

/// Throws std::runtime_error with the compiler's message.
Cubin compile(const KernelSource& source, int architecture);

/// Whether the text includes a file that is neither embedded nor the toolkit's.
bool includes_other_files(const KernelSource& source);

/// Everything that the result of `compile` depends on, but for such files.
std::string compiler_input(const KernelSource& source, int architecture);

/// Throws if NVRTC is missing.
int compiler_version();

}  // namespace brazen::cuda
