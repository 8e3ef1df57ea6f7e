#pragma once

// What the launchers of the fused ops share.

#include "core/runtime/backend.h"
#include "cuda/kernels/fast/row_args.h"
#include "cuda/launch/launch.h"

namespace brazen::cuda {

/// The widest access, in bytes.
inline constexpr int64_t kPackBytes = 16;

/// The tensor itself if its last axis has stride 1, or else a copy.
Tensor with_dense_rows(const Tensor& tensor);

/// `tensor` is replaced by a copy if its rows cannot be walked as they lie.
DenseRows rows_of(Tensor& tensor);

/// The integers of a host scalar, or of a tensor in row-major order, which may be replaced by a
/// copy.
RowIntegers integers_of(Tensor& tensor);

/// A launch with a team for each row (see kernels/fast/rows.cuh), whose threads take about
/// `packs_each` packs unless the rows are too few to fill the GPU.
Launch launch_for_rows(int64_t rows, int64_t packs, int64_t packs_each);

inline HeadStrides head_strides(const Tensor& tensor) {
  return {tensor.strides[0], tensor.strides[1], tensor.strides[2]};
}

/// Fresh memory for (batch, head, position, feature) with positions outside heads, as they are in
/// the projections on either side of attention.
Tensor empty_by_position(const Shape& shape, Dtype dtype);

}  // namespace brazen::cuda
