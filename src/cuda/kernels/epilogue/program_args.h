#pragma once

// The operands and outputs of the elementwise programs that finish a launch's products.

#include "cuda/kernels/scheduler/args.h"

namespace brazen::cuda {

inline constexpr int kMaxProgramOperands = 12, kMaxProgramOutputs = 8;

/// Has an element for each row and column of a product.
struct MatrixOperand {
  const void* data;  ///< Null for a host scalar.
  uint64_t value;    ///< The bits of that scalar.
  struct {
    int64_t along[2];  ///< In elements: to the next column, which is 0 or 1, and to the next row.
  } steps;
};

/// All programs of a launch share these, and each names its own by their numbers.
struct ProgramArgs {
  MatrixOperand operands[kMaxProgramOperands];
  void* outputs[kMaxProgramOutputs];  ///< Row-major.
};

inline constexpr int kFinishThreads = 256;

/// For products that other kernels have stored. A thread takes one pack of the output.
struct FinishArgs {
  const void* products[2];
  int64_t packs;
  Divider row_packs;
  int experts;  ///< So many neighbouring rows are summed, if any are.
  Routing routing;
  ProgramArgs programs;
};

}  // namespace brazen::cuda
