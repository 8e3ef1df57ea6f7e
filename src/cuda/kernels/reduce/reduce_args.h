#pragma once

#include "cuda/kernels/scheduler/args.h"

namespace brazen::cuda {

/// Elements that move as one access. More than 8 would cost registers and time to compile.
constexpr int pack_length(int64_t itemsize) { return itemsize == 1 ? 8 : 16 / itemsize; }

inline constexpr int kFoldThreads = 256;
/// No fold's state is larger.
inline constexpr int kMaxStateBytes = 16;
inline constexpr int kMaxSoftmaxThreads = 1024;

/// Lines of elements, each starting at one step of a walk.
struct Lines {
  const void* data;
  int64_t count, length, stride;
  Walk starts;
  Steps steps;
};

/// Blocks along x share out the results, which are row-major. Those along y take a piece each of
/// the same lines.
struct FoldArgs {
  Lines lines;
  void* results;
  void* partials;  ///< A state for each piece of each result, if there are several.
  int64_t piece;
  double divisor;  ///< Of a mean. Otherwise 1.
  int narrows;     ///< Whether results have the elements' type, and not the widened one.
  int lane_bits;   ///< 2 to this power threads lie along a row, or across columns.
  /// For `fold_columns`, in which each of `lines` is the first column of a matrix.
  int64_t column_stride;
  Divider row_packs;
};

/// The largest of some values, NaN aside, and the sum of their exponentials relative to it.
struct alignas(8) Exponentials {
  float peak, total;
};

struct SoftmaxArgs {
  Lines lines;
  void* results;
  const Exponentials* measured;  ///< Of each line, if it takes several blocks.
  Divider pieces;
  int lane_bits;
};

}  // namespace brazen::cuda
