#pragma once

// Settings of the CUDA back end, and its compiler.

#include <string>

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

}  // namespace brazen::cuda
