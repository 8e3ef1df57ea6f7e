#pragma once

#include <span>

#include "core/runtime/backend.h"
#include "cuda/kernels/elementwise_args.h"
#include "cuda/launch/launch.h"

namespace brazen::cuda {

/// The inputs broadcast to the outputs, and may be host scalars. All may have any strides, but the
/// outputs all have the same ones.
void run_program(const Program& program, std::span<const Tensor* const> inputs,
                 std::span<const Tensor* const> outputs);

// For other kernels that run a chain of kernels/elementwise.cuh.

/// Template arguments: a Step, a Chain, and a list with an Input for each.
std::string spell_step(const Program::Instruction& step);
std::string spell_chain(const Program& program);
std::string spell_inputs(std::span<const Tensor* const> inputs);
/// Adds all that the last two spell.
void add_chain(KernelKey& key, const Program& program, std::span<const Tensor* const> inputs);

Operand operand_of(const Tensor& input, const Steps& steps);
/// Whether each run of `width` elements along the walk is one aligned access, or one element.
bool moves_in_packs(const Walk& walk, const Tensor& tensor, const Steps& along, int64_t width);

}  // namespace brazen::cuda
