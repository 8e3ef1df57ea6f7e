#pragma once

#include "cuda/kernels/quant/formats/packed.h"

namespace brazen::cuda {

inline constexpr int kDequantizeThreads = 128;

struct DequantizeArgs {
  Packed w;
  void* out;
  int64_t rows;    ///< Of the output.
  Divider chunks;  ///< In a row.
  Walk walk;       ///< Over the output's rows.
  /// In bytes, for the codes, scales and biases. With ids, the first is theirs, in elements.
  Steps steps[3];
  IndexArray ids;  ///< Its data is null if there are none.
  Fault fault;     ///< For an id that is not in the table.
};

}  // namespace brazen::cuda
