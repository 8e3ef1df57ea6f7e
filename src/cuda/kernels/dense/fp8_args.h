#pragma once

#include "cuda/kernels/shared.h"

namespace brazen::cuda {

inline constexpr int kFp8Pack = 8, kFp8HeldPacks = 4, kFp8MaxThreads = 512;

/// All are row-major.
struct QuantizeFp8Args {
  const void* x;
  uint8_t* codes;
  void* scales;
  int64_t length;
};

}  // namespace brazen::cuda
