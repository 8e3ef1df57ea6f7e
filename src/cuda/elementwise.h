#pragma once

#include <span>

#include "core/runtime/backend.h"

namespace brazen::cuda {

/// Runs a checked program. The inputs broadcast to the output, and may be host scalars. All may
/// have any strides.
void run_program(const Program& program, std::span<const Tensor* const> inputs,
                 const Tensor& output);

}  // namespace brazen::cuda
