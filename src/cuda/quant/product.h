#pragma once

// A task of op::kQuantizedMatmul or op::kGatherQMM, as every kernel for them takes it.

#include "cuda/kernels/quant/product_args.h"
#include "cuda/quant/weights.h"

namespace brazen::cuda {

/// What BRAZEN_QMM_TIER asks of a gemm. A 0 leaves the choice to the cost model.
struct ForcedTiling {
  int tokens = 0, splits = 0;
};

struct QuantizedProduct {
  /// Gives the output its memory. Without indices, matrices of x that meet the same
  /// weights are joined into taller ones where their strides allow, and always if there is only one
  /// matrix of weights. If `args.k` is 0 the caller must fill the output with zeros.
  QuantizedProduct(Task& task, bool gathered);

  Weights w;
  bool transpose;
  Tensor x;  ///< Its rows are dense, and if `transpose` they are aligned to 16 bytes.
  Tensor out;
  Tensor lhs, rhs;  ///< If gathered, broadcast to the output's leading axes.
  Products args{};
  ForcedTiling forced;
};

}  // namespace brazen::cuda
