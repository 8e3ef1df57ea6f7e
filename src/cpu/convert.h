#pragma once

#include "core/tensor.h"

namespace brazen::cpu {

/// Converts elements, as `astype` does, between tensors of one shape that do not overlap. Both may
/// have any strides.
void convert(const Tensor& source, const Tensor& destination);

/// The elements as row-major `dtype`: the tensor itself if it is that already.
Tensor converted(const Tensor& tensor, Dtype dtype);

}  // namespace brazen::cpu
