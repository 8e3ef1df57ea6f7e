#pragma once

// Fourier transforms with a row in each lane. A block holds, for each term, a vector of real parts
// and then one of imaginary parts.

#include <cstdint>

#include "cpu/isa.h"

namespace brazen::cpu {

inline constexpr int kMaxFftLanes = 16;
/// A pass over a prime p costs about p operations for each term. Past this, Bluestein's is cheaper.
inline constexpr int kMaxRadix = 61;

/// As many rows as there are lanes, or fewer.
struct FftRows {
  float* starts[kMaxFftLanes];
  int64_t count;
  int64_t length;
  int64_t step;  ///< Floats from one element to the next.
  bool is_complex;
};

struct FftKernels {
  int64_t lanes;
  /// Fills n terms. Shorter rows are half spectra, which their conjugates continue.
  void (*load)(const FftRows& rows, int64_t n, bool conjugate, float* block);
  /// The forward transform, for an n with no prime factor above kMaxRadix. `roots` has the n values
  /// of e^(-2 pi i k / n). Overwrites both blocks, and gives the one with the result.
  float* (*transform)(int64_t n, const float* roots, float* block, float* spare);
  void (*multiply)(int64_t n, float* block, const float* factors);
  /// Writes the first terms times `scale`, or their real parts.
  void (*store)(const FftRows& rows, float scale, bool conjugate, const float* block);
};

BRAZEN_SIMD_TABLE(FftKernels, fft_kernels)

}  // namespace brazen::cpu
