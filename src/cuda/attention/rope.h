#pragma once

#include "core/ops/fast.h"
#include "cuda/attention/attention.h"

namespace brazen::cuda {

/// `periods` may be null.
RopeAngles rope_angles(const op::RopeParams& params, const Tensor& offsets, const Tensor* periods,
                       Temporaries& temporaries);

/// How many heads a thread should take in turn, if one for each head would make so many threads.
int64_t heads_for_a_thread(int64_t threads);

/// Gives an output memory for the turned `x`, which has four axes.
HeadTensor allocate_turned(Task& task, int output, const Tensor& x);

}  // namespace brazen::cuda
