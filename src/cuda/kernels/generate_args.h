#pragma once

#include "cuda/kernels/shared.h"

namespace brazen::cuda {

inline constexpr int kGenerateThreads = 256;

struct ArangeArgs {
  void* output;
  int64_t count;
  int64_t integral;
  uint64_t start, step;
  double real_start, real_step;
};

struct RandomBitsArgs {
  const uint32_t* keys;
  uint8_t* output;
  int64_t key_count;
  int64_t bytes;     ///< For each key.
  Divider counters;  ///< For each key.
};

}  // namespace brazen::cuda
