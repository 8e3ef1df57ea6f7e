#pragma once

// Stands in for the compiler's header, so that the NEON and i8mm levels run on x86-64.

#define SIMDE_ENABLE_NATIVE_ALIASES
#define SIMDE_NO_INLINE  // The kernels unroll hundreds of calls.
#include <simde/arm/neon/cvt.h>
#include <simde/arm/neon/dot_lane.h>
#include <simde/arm/neon/fma.h>
#include <simde/arm/neon/get_high.h>
#include <simde/arm/neon/get_low.h>
#include <simde/arm/neon/maxv.h>
#include <simde/arm/neon/movl.h>
#include <simde/arm/neon/movn.h>
#include <simde/arm/neon/qtbl.h>

/// SIMDe 0.7.4 lacks it.
[[gnu::noinline]] inline int32x4_t vmmlaq_s32(int32x4_t sums, int8x16_t left, int8x16_t right) {
  for (int i = 0; i < 4; ++i) {
    for (int k = 0; k < 8; ++k) sums[i] += left[i / 2 * 8 + k] * right[i % 2 * 8 + k];
  }
  return sums;
}
