#pragma once

#include "cuda/kernels/shared.h"

namespace brazen::cuda {

inline constexpr int kElementwiseThreads = 256;
inline constexpr int kElementwiseOutputs = 4;

struct Operand {
  void* data;      ///< Null for a host scalar.
  uint64_t value;  ///< The bits of that scalar.
  Steps steps;
};

template <int kInputs>
struct ElementwiseArgs {
  int64_t count;
  Walk walk;
  void* outputs[kElementwiseOutputs];
  Steps output_steps;  ///< Of them all.
  Operand inputs[kInputs];
};

}  // namespace brazen::cuda
