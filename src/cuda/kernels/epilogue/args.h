#pragma once

#include <cstdint>

namespace brazen::cuda {

/// What any epilogue needs to finish one matrix. Strides are in elements.
struct EpilogueArgs {
  void* out;  ///< Its rows are dense.
  int64_t rows, columns, stride;

  // For Addmm.
  const void* addend;  ///< Of the output's type, or null.
  int64_t addend_strides[2];
  double alpha, beta;
};

}  // namespace brazen::cuda
