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
  const float* importance;  ///< A row for each matrix, or null.
  int64_t rows, columns;    ///< Of each matrix.
};

}  // namespace brazen::cuda
