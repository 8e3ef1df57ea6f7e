#pragma once

#include "cuda/kernels/epilogue/args.h"
#include "cuda/kernels/shared.h"

namespace brazen::cuda {

inline constexpr int kScaledHalfThreads = 256;

/// A line of bfloat16 is its float16 copy times 2^exponent.
struct LineScale {
  int exponent;
  float peak;     ///< The copy's largest finite magnitude.
  float inexact;  ///< How many values were too small beside it to keep all their bits.
};

/// The rows of a left operand, or the columns of a right one. They are dense and row-major.
struct ScaledLines {
  const void* original;
  void* halves;
  LineScale* scales;
  int64_t depth;
  int64_t pitch;  ///< Of `halves`, in elements.
};

struct UnscaleArgs {
  ScaledLines a, b;
  const float* sums;  ///< The product of the copies, row-major.
  int64_t size;
  Divider columns;
  EpilogueArgs epilogue;
};

}  // namespace brazen::cuda
