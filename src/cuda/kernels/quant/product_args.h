#pragma once

// Parts of the arguments of every kernel that reads packed weights (see cuda/quant/product.h).

#include "cuda/kernels/quant/formats/packed.h"

namespace brazen::cuda {

/// What gives one matrix of the output.
struct Factors {
  const uint8_t* x;
  Packed w;
};

/// A stack of products, each of `m` rows of x by a matrix of weights. The output is row-major, of
/// shape (count, m, n).
struct Products {
  enum Operand : uint8_t { kX, kCodes, kScales, kBiases, kLhs = 0, kRhs = 1 };

  Factors first;
  void* out;
  int64_t x_stride;  ///< From row to row, in elements.
  int64_t count, m, n, k;
  Walk batch;
  /// In bytes, for each of kX to kBiases. If gathered, in elements, for kLhs and kRhs.
  Steps steps[4];

  bool gathered;
  IndexArray lhs, rhs;        ///< If `lhs` has no data, its elements count up from 0.
  int64_t x_count, w_count;   ///< How many matrices the indices choose from.
  int64_t matrix_strides[4];  ///< Between those, in bytes, for each of kX to kBiases.
  Fault fault;

#ifdef __CUDACC__
  /// An index that is out of range raises the fault, and counts as 0.
  int64_t checked(int64_t index, int64_t limit) const {
    if (index >= 0 && index < limit) return index;
    fault.raise();
    return 0;
  }
  int64_t x_index(int64_t i) const {
    const int64_t at = batch.offset(i, steps[kLhs]);
    return lhs.data != nullptr ? checked(lhs[at], x_count) : at;
  }
  int64_t w_index(int64_t i) const { return checked(rhs[batch.offset(i, steps[kRhs])], w_count); }

  /// Of product `i`. If they are gathered this reads memory, so it must follow `await_inputs`.
  Factors factors(int64_t i) const {
    int64_t offsets[4] = {};
    if (gathered) {
      const int64_t x = x_index(i), w = w_index(i);
#pragma unroll
      for (int j = 0; j < 4; ++j) offsets[j] = (j == kX ? x : w) * matrix_strides[j];
    } else if (count > 1) {
      batch.visit(i, [&](int axis, int64_t at) {
#pragma unroll
        for (int j = 0; j < 4; ++j) offsets[j] += at * steps[j].along[axis];
      });
    }
    Factors found = first;
    found.x += offsets[kX];
    found.w.codes += offsets[kCodes];
    found.w.scales += offsets[kScales];
    found.w.biases += offsets[kBiases];
    return found;
  }
#endif
};

}  // namespace brazen::cuda
