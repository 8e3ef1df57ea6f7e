#pragma once

#include <span>

#include "core/runtime/backend.h"

namespace brazen::cuda {

/// The inputs broadcast to the outputs, and may be host scalars. All may have any strides, but the
/// outputs all have the same ones.
void run_program(const Program& program, std::span<const Tensor* const> inputs,
                 std::span<const Tensor* const> outputs);

}  // namespace brazen::cuda
