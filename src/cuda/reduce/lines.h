#pragma once

// What the launchers of reductions, scans, sorts and row-wise ops share.

#include <bit>
#include <string>

#include "core/ops/reduce.h"
#include "core/runtime/backend.h"
#include "cuda/kernels/reduce/args.h"
#include "cuda/launch/launch.h"

namespace brazen::cuda {

/// The least power of two that reaches `count`, as its exponent.
inline int bits_for(int64_t count) {
  return count <= 1 ? 0 : static_cast<int>(std::bit_width(static_cast<uint64_t>(count - 1)));
}

/// The lines along `axis`, in row-major order of the other axes before `end`. If there are too many
/// of those to walk, `tensor` becomes a row-major copy.
Lines lines_of(Tensor& tensor, int axis, int end = kMaxDims);

/// Gives the output memory that starts on a pack: the input's, if that can be donated.
const Tensor& aligned_output(Task& task);

/// The type in kernels/reduce/operators.cuh, such as "Sum<float>". Where the sign changes no bit of
/// a result of `result_bytes`, signed and unsigned integers share one.
std::string combiner(op::Combine combine, Dtype dtype, int64_t result_bytes);

/// A launch with `row_threads` threads along x for each row, and as many rows along y as make
/// `block_threads`. It uses PDL.
Launch row_launch(int64_t rows, int64_t row_threads, int64_t block_threads);

}  // namespace brazen::cuda
