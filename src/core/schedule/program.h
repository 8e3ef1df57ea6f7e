#pragma once

#include <cstdint>

#include "brazen/dtype.h"
#include "brazen/small_vector.h"

namespace brazen {

/// A chain of scalar functions over inputs that broadcast to the shape that all its outputs have.
struct Program {
  struct Instruction {
    int64_t function;
    Dtype dtype;  ///< The result is rounded to this, just as if it had been stored.
    int arity;
    int operands[3];  ///< Values are numbered: first the task's inputs, then the instructions.
  };
  /// Bounds on what the scheduler fuses, so that a back end can size its registers.
  static constexpr int kMaxInstructions = 32;
  static constexpr int kMaxInputs = 16;
  static constexpr int kMaxOutputs = 4;

  SmallVector<Instruction, 8> code;  ///< The last instruction gives the first output.
  /// The values that are the other outputs.
  SmallVector<int, kMaxOutputs - 1> more_outputs;
};

}  // namespace brazen
