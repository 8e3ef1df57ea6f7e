#pragma once

#include "cuda/kernels/scheduler/args.h"

namespace brazen::cuda {

/// The widest access, in bytes.
inline constexpr int64_t kPackBytes = 16;
/// Elements that move as one access. More than 8 would cost registers and time to compile.
constexpr int pack_length(int64_t itemsize) { return itemsize == 1 ? 8 : kPackBytes / itemsize; }

inline constexpr int kReduceThreads = 256;
/// No reduction's state is larger.
inline constexpr int kMaxStateBytes = 16;

/// A tensor's lines along one axis, each starting at one step of a walk over the other axes.
struct Lines {
  const void* data;
  int64_t count, length, stride;
  Walk starts;
  Steps steps;

#ifdef __CUDACC__
  int64_t offset(int64_t line) const { return starts.offset(line, steps); }
  template <class T>
  const T* start(int64_t line) const {
    return static_cast<const T*>(data) + offset(line);
  }
#endif
};

/// Blocks along x share out the results, which are row-major. Those along y split the same lines.
struct ReduceArgs {
  Lines lines;
  void* results;
  void* partials;  ///< A state for each split of each result, if there are several.
  int64_t split_length;
  double divisor;  ///< Of a mean. Otherwise 1.
  int narrows;     ///< Whether results have the elements' type, and not the widened one.
  /// For `reduce_columns`, in which each of `lines` is the first column of a matrix, and 2 to the
  /// power of `lane_bits` threads lie across the columns.
  int lane_bits;
  int64_t column_stride;
  Divider row_packs;
};

}  // namespace brazen::cuda
