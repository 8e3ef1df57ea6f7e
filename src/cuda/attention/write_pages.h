#pragma once

#include "cuda/attention/attention.h"
#include "cuda/kernels/attention/paged_args.h"

namespace brazen::cuda {

/// For a kernel that writes to `pool`.
Slots slots_in(const Tensor& pool, const Tensor& slots, Temporaries& temporaries);

}  // namespace brazen::cuda
