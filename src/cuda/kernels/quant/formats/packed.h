#pragma once

// Packed weights, as the arguments of a kernel hold them (see cuda/quant/weights.h).

#include "cuda/kernels/shared.h"

namespace brazen::cuda {

/// Decoders take a row this many weights at a time. Only an nvfp4 row can end in half a chunk.
inline constexpr int kChunk = 32;

/// A matrix that is packed along its rows. The arrays that its format lacks are null.
struct Packed {
  const uint8_t *codes, *scales, *biases;
  int64_t code_stride, scale_stride, bias_stride;  ///< From row to row, in bytes.
  int64_t rows, columns;

#ifdef __CUDACC__
  /// The matrix that starts `row` rows further down.
  Packed from_row(int64_t row) const {
    Packed rest = *this;
    rest.codes += row * code_stride;
    rest.scales += row * scale_stride;
    rest.biases += row * bias_stride;
    rest.rows -= row;
    return rest;
  }
#endif
};

}  // namespace brazen::cuda
