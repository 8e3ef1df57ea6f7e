#pragma once

#include "cuda/kernels/attention/args.h"

namespace brazen::cuda {

inline constexpr int kInputWarps = 4;

/// One branch of core/patterns/attention_input.h. A warp takes 32 pairs of features of one row.
struct InputBranch {
  enum Stages : int { kNorm = 1, kCentered = 2, kScale = 4, kTraditional = 8 };

  HeadTensor x, out;
  const void *weight, *bias;  ///< Of the norm. Either may be null.
  RopeAngles angles;
  Divider parts, positions, heads;  ///< What a warp's number is made of, innermost first.
  int warps, width;
  int pairs;  ///< That RoPE turns.
  int stages;
  float eps, scale;
};

/// The grid's y is the branch.
template <int kBranches>
struct AttentionInputArgs {
  InputBranch branches[kBranches];
};

}  // namespace brazen::cuda
