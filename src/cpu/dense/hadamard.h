#pragma once

#include <cstdint>

#include "brazen/dtype.h"
#include "cpu/isa.h"

namespace brazen::cpu {

struct HadamardKernels {
  /// Transforms one row of float32, float16 or bfloat16, through `length` floats of `work`.
  void (*transform)(Dtype dtype, const void* x, void* out, int64_t length, float scale,
                    float* work);
};

BRAZEN_SIMD_TABLE(HadamardKernels, hadamard_kernels)

}  // namespace brazen::cpu
