#pragma once

// What every back end checks of a task that reads or makes packed weights. An exported function can
// hold any ops and parameters, so the builders' checks are not enough.

#include "core/runtime/backend.h"
#include "quant/format.h"

namespace brazen::quant {

/// The format of a task of a quantized op, whose parameters all begin with it.
inline const Format& format_of(const Task& task) { return formats()[task.params<int64_t>()]; }

/// The format with this id, if the inputs from `first` on are weights in it.
const Format& checked_weights(std::string_view op, const Task& task, int first, int64_t format_id);

/// Fails unless the inputs fit the output, and that is of a float dtype.
void check_output(std::string_view op, const Task& task, bool fits);

void check_indices(std::string_view op, const Tensor& indices);

/// The axes that count matrices.
Shape batch_of(const Tensor& tensor);

/// The output's axes that count matrices, if `left` and `right` broadcast to them.
Shape checked_batch(std::string_view op, const Task& task, const Shape& left, const Shape& right);

}  // namespace brazen::quant
