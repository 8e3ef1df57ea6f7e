#pragma once

#include "cuda/kernels/attention/paged_args.h"

namespace brazen::cuda {

inline constexpr int kInputWarps = 4, kInputPack = 8;

/// One branch of core/patterns/attention_input.h. In `attention_input`, a job is 32 pairs of
/// features of one row. In `attention_input_packs` it is the rows of `heads_each` heads.
struct InputBranch {
  enum Stages : int { kNorm = 1, kCentered = 2, kScale = 4, kTraditional = 8 };

  HeadTensor x, out;
  const void *weight, *bias;  ///< Of the norm. Either may be null.
  RopeAngles angles;
  Slots slots;         ///< If it has any, `out` is a pool.
  GroupScales groups;  ///< If it has any, `out` is the pool of codes. Its strides count words.
  Divider parts, positions, heads;  ///< What a job's number is made of, innermost first.
  int jobs, heads_each, width, group_size;
  int pairs;  ///< That RoPE turns.
  int stages;
  float eps, scale;

#ifdef __CUDACC__
  int slot(int batch, int position) const {
    if (slots.of_token == nullptr) return 0;
    return slots.of_token[batch * static_cast<int>(positions.divisor) + position];
  }
  /// Null if the row is not to be written.
  template <class T>
  T* out_row(int slot, int batch, int head, int position) const {
    if (slots.of_token == nullptr) return out.row<T>(batch, head, position);
    return slots.row<T>(out, slot, head);
  }
#endif
};

/// The grid's y is the branch.
template <int kBranches>
struct AttentionInputArgs {
  InputBranch branches[kBranches];
};

}  // namespace brazen::cuda
