#pragma once

#include <span>

#include "core/schedule/program.h"
#include "core/tensor.h"

namespace brazen::cpu {

/// The inputs have any strides, and broadcast to the outputs, which are row-major.
/// With `streams`, they are parts of larger arrays, and the memory after them is prefetched.
void run_program(const Program& program, std::span<const Tensor* const> inputs,
                 std::span<const Tensor* const> outputs, bool streams = false);

/// The tensor itself, or a row-major copy if a program would read it a cache line for each element.
Tensor untransposed(const Tensor& input);

}  // namespace brazen::cpu
