#pragma once

// What launchers do with tensors in device memory.

#include <span>

#include "core/tensor.h"
#include "cuda/kernels/shared.h"

namespace brazen::cuda {

/// Fresh row-major memory. It may be dropped as soon as the kernels that use it are launched.
Tensor empty(const Shape& shape, Dtype dtype);

/// Copies between tensors of one shape and item size, with any strides, that do not overlap. The
/// source may be a host scalar, which fills the destination.
void copy(const Tensor& source, const Tensor& destination);
/// As `copy`, converting as `astype` does.
void convert(const Tensor& source, const Tensor& destination);
void fill_with_zeros(const Tensor& destination);

/// The elements as row-major `dtype`, aligned to `alignment` bytes: the tensor itself if it is so.
Tensor converted(const Tensor& tensor, Dtype dtype, int64_t alignment = 1);
inline Tensor row_major(const Tensor& tensor, int64_t alignment = 1) {
  return converted(tensor, tensor.dtype, alignment);
}

/// Whether the last axis has stride 1, and every row starts on a multiple of `bytes`.
bool has_aligned_rows(const Tensor& tensor, int64_t bytes);

/// Whether every write to a tensor's memory is known to have finished, so that a kernel may read it
/// before `await_inputs`. It becomes known once a result that was queued after the first call has
/// been awaited.
bool is_settled(const Tensor& tensor);

IndexArray index_array(const Tensor& indices);
Divider divider_by(int64_t divisor);

/// A walk over `shape` in row-major order, and for each of `strides` the entry of `steps` that goes
/// with it. Axes are merged where all operands allow. Returns false if more than kMaxAxes are left;
/// making the operands row-major cures that.
[[nodiscard]] bool make_walk(Shape shape, std::span<Strides> strides, Walk& walk,
                             std::span<Steps> steps);

}  // namespace brazen::cuda
