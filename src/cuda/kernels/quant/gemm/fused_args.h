#pragma once

// What a gemm needs beyond its own arguments to do a step of op::kFusedLinear. See fused.cuh.

#include "cuda/kernels/epilogue/program_args.h"
#include "cuda/kernels/quant/gemm/args.h"

namespace brazen::cuda {

/// With kPaired, a tile's halves are the same rows of the first two siblings.
template <bool kPaired>
struct FusedGemmArgs : QuantGemmArgs {
  static constexpr bool kIsFused = true, kIsPaired = kPaired;

  Sibling siblings[kMaxSiblings];
  ProgramArgs programs;
};

}  // namespace brazen::cuda
