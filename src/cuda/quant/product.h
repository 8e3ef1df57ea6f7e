#pragma once

// A task of op::kQuantizedMatmul or op::kGatherQMM, as every kernel for them takes it.

#include <algorithm>
#include <bit>

#include "cuda/quant/weights.h"

namespace brazen::cuda {

/// What BRAZEN_QMM_TIER asks of a gemm. A 0 leaves the choice to the cost model.
struct ForcedTiling {
  int tokens = 0, splits = 0;
};

struct QuantizedProduct {
  /// Checks the task and gives its output memory. Without indices, matrices of x that meet the same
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

/// The kernels for few rows of x, which round no weight. They take any product whose `k` is not 0,
/// but read the weights again for each four rows, and past kFewRows others are faster.
inline constexpr int64_t kFewRows = 4;
void matvec(const QuantizedProduct& product);  ///< x @ W^T
void vecmat(const QuantizedProduct& product);  ///< x @ W

/// A faster x @ W^T for some formats and shapes, which also rounds no weight. It reads the weights
/// again for each sixteen rows.
bool suits_strips(const QuantizedProduct& product);
void multiply_strips(const QuantizedProduct& product);

/// The first power of two that is at least `count`, or else `most`, which is one.
inline int64_t power_of_two_for(int64_t count, int64_t most) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(std::min(count, most))));
}

}  // namespace brazen::cuda
