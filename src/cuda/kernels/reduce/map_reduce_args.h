#pragma once

#include "cuda/kernels/elementwise_args.h"
#include "cuda/kernels/reduce/args.h"

namespace brazen::cuda {

template <int kInputs>
struct MapReduceArgs {
  ReduceArgs reduce;  ///< As for the chain's row-major result, which is nowhere.
  Walk walk;          ///< Over that result.
  Operand inputs[kInputs];
};

inline constexpr int kMaxProgramRow = 8192;
/// The most in a block, if each holds that many elements of a row.
constexpr int row_program_threads(int held) { return kMaxProgramRow / (held > 16 ? held : 16); }

/// As `RowProgram::Extent`.
enum Extent { kOne, kWhole, kChosen };

template <int kInputs>
struct RowProgramArgs {
  int64_t rows;
  int length, chosen;
  Walk walk;  ///< Over the rows. An input's first step is along them, and the walk's come next.
  void* outputs[kElementwiseOutputs];  ///< Row-major.
  Operand inputs[kInputs];
};

}  // namespace brazen::cuda
