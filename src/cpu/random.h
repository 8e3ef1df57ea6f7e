#pragma once

#include <cstdint>

#include "cpu/isa.h"

namespace brazen::cpu {

struct RandomKernels {
  /// Encrypts the counters (x + i, y + i) into `first[i]` and `second[i]`, for each i below
  /// `count`.
  void (*threefry_run)(uint32_t key0, uint32_t key1, uint32_t x, uint32_t y, int64_t count,
                       uint32_t* first, uint32_t* second);
};

BRAZEN_SIMD_TABLE(RandomKernels, random_kernels)

}  // namespace brazen::cpu
