#pragma once

#include "cuda/kernels/shared.h"

namespace brazen::cuda {

inline constexpr int kDeltaThreads = 128;

/// All are row-major.
struct GatedDeltaArgs {
  const float *q, *k, *v, *gamma, *beta, *state;
  const float* mask;  ///< Null if every step counts.
  float *out, *last_state;
  int64_t steps, key_heads, key_width, width;
  Divider row_tiles, heads, group;
};

}  // namespace brazen::cuda
