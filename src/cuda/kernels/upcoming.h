#pragma once

#include "cuda/kernels/shared.h"

namespace brazen::cuda {

/// The most matrices of weights whose rows one launch shares out among its blocks.
inline constexpr int kMaxSiblings = 4;

/// A later kernel's dense rows, of which each block takes `block_rows`. A kernel that has asked for
/// all of its own data prefetches the first of each block's, `step_rows` at a time, so that memory
/// is not idle between the two. See quant/gemv/prefetch.cuh.
struct Upcoming {
  struct Matrix {
    const uint8_t* starts[3];  ///< Of the codes, the scales and the biases.
    int first_block, rows;     ///< One that is not used starts after the last block.
  };

  Matrix matrices[kMaxSiblings];
  /// If there are experts, each gathered product guesses that its own is chosen again.
  int64_t expert_strides[3];
  int experts;
  int row_bytes[3];  ///< An array that is not used has none.
  int blocks, block_rows, step_rows;
};

#ifdef __CUDACC__
/// The number of the matrix that a block takes.
template <class Matrix>
__forceinline__ int matrix_of_block(const Matrix (&matrices)[kMaxSiblings], int block) {
  int number = 0;
#pragma unroll
  for (int i = 1; i < kMaxSiblings; ++i) number += block >= matrices[i].first_block;
  return number;
}
#endif

}  // namespace brazen::cuda
