#pragma once

// Views, for the kernels of rewrites that take them in.

#include <optional>

#include "core/graph/op.h"
#include "core/tensor.h"

namespace brazen {

/// The part of `whole` that a Slice's or SliceUpdate's parameters pick.
Tensor slice_of(const Tensor& whole, const Params& params, const Shape& shape);

/// What a Reshape, Transpose or Slice gives. Nothing if a Reshape must copy.
std::optional<Tensor> view_of(const Tensor& tensor, const Op& op, const Params& params,
                              const Shape& shape);

}  // namespace brazen
