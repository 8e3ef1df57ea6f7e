#pragma once

#include "cuda/kernels/shared.h"

namespace brazen::cuda {

inline constexpr int kQuantizeThreads = 128;
inline constexpr int kSearchThreads = kWarp;

struct QuantizeArgs {
  const void* values;         ///< Row-major, and aligned to 16 bytes.
  const float* global_scale;  ///< Or null.
  uint8_t* packed;
  void *scales, *biases;
  int64_t size;
};

}  // namespace brazen::cuda
