#pragma once

// What every back end reads from a task on packed weights.

#include "core/runtime/backend.h"
#include "quant/format.h"

namespace brazen::quant {

/// The format of a task of a quantized op, whose parameters all begin with it.
inline const Format& format_of(const Task& task) { return formats()[task.params<int64_t>()]; }

/// The axes that count matrices.
inline Shape batch_of(const Tensor& tensor) { return dims(tensor.shape, 0, -2); }

}  // namespace brazen::quant
