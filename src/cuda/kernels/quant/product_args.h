#pragma once

// Parts of the arguments of every kernel that reads packed weights (see cuda/quant/product.h).

#include "cuda/kernels/quant/formats/packed.h"

namespace brazen::cuda {

/// What gives one matrix of the output.
struct Factors {
  const uint8_t* x;
  Packed w;
};

/// Weights with the format, the columns and the strides of the first, in the same launch.
struct Sibling {
  int64_t offsets[3];  ///< In bytes, from the first's codes, scales and biases.
  /// The first is counted in groups of rows. It is past the last if no block is for this one alone.
  int first_block, rows;

#ifdef __CUDACC__
  /// Turns the first's matrix into this one's.
  void move(Packed& w) const {
    w.codes += offsets[0], w.scales += offsets[1], w.biases += offsets[2];
    w.rows = rows;
  }
#endif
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

  /// Something for x, and something for the weights.
  struct Both {
    int64_t x, w;
  };

  /// Where the indices of gathered product `i` lie.
  template <class Index>
  Both places_of(Index i) const {
    Both places{};
#pragma unroll 1
    for (int axis = 0; axis < batch.ndim; ++axis) {
      const Index at = axis + 1 < batch.ndim ? batch.lengths[axis].split(i) : i;
      places = {places.x + at * steps[kLhs].along[axis], places.w + at * steps[kRhs].along[axis]};
    }
    return places;
  }
  /// This reads memory, so it must follow `await_inputs`.
  Both indices_at(Both places) const {
    const int64_t w = rhs[places.w];
    return {lhs.data != nullptr ? checked(lhs[places.x], x_count) : places.x, checked(w, w_count)};
  }
  /// Goes on from the first matrices to those that were chosen.
  void gather(const uint8_t*& x, Packed& w, Both indices) const {
    x += indices.x * matrix_strides[kX];
    w.codes += indices.w * matrix_strides[kCodes];
    w.scales += indices.w * matrix_strides[kScales];
    w.biases += indices.w * matrix_strides[kBiases];
  }

  /// Of product `i`, if they are not gathered.
  Factors broadcast_factors(int64_t i) const {
    Factors found = first;
    if (count == 1) return found;
    batch.visit(i, [&](int axis, int64_t at) {
      found.x += at * steps[kX].along[axis];
      found.w.codes += at * steps[kCodes].along[axis];
      found.w.scales += at * steps[kScales].along[axis];
      found.w.biases += at * steps[kBiases].along[axis];
    });
    return found;
  }
  /// Of product `i`. If they are gathered this reads memory.
  Factors factors(int64_t i) const {
    if (!gathered) return broadcast_factors(i);
    Factors found = first;
    gather(found.x, found.w, indices_at(places_of(i)));
    return found;
  }
#endif
};

}  // namespace brazen::cuda
