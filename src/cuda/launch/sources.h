#pragma once

// The device headers, which the build embeds in the library.

#include <span>

namespace brazen::cuda {

struct SourceFile {
  const char* name;  ///< As it is included: "cuda/kernels/types.cuh".
  const char* text;
};

std::span<const SourceFile> source_files();

}  // namespace brazen::cuda
