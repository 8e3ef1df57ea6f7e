#pragma once

// Stands in for the compiler's header, so that the NEON level runs on x86-64.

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
