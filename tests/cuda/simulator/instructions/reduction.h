#pragma once

#include "ptx/opcode.h"

namespace simulator {

/// Gives the new bits from the old ones and an operand.
using Reduction = std::function<u64(u64, u64)>;

/// Takes .add, .min, .exch or the like, and gives its number.
int take_operation(Opcode& opcode);
/// With `flush`, subnormal f32 values count as zero.
Reduction reduction(int operation, Type type, bool flush = false);

}  // namespace simulator
