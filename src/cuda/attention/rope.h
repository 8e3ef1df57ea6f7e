#pragma once

#include "core/ops/fast.h"
#include "cuda/attention/attention.h"

namespace brazen::cuda {

/// `periods` may be null.
RopeAngles rope_angles(const op::RopeParams& params, const Tensor& offsets, const Tensor* periods,
                       Temporaries& temporaries);

/// Gives an output memory for the turned `x`, which has four axes.
HeadTensor allocate_turned(Task& task, int output, const Tensor& x);

}  // namespace brazen::cuda
