#pragma once

// What cuFFT leaves to its caller.

#include "cuda/kernels/dense/transform_args.h"
#include "cuda/kernels/threads.cuh"

namespace brazen::cuda {

/// A thread takes four floats, which are aligned.
__global__ void scale_floats(const __grid_constant__ ScaleArgs args) {
  const int64_t first = 4 * thread_number();
  if (first + 4 <= args.size) {
    Pack<float, 4> pack = load_pack<4>(args.values + first);
    for (float& value : pack.items) value *= args.scale;
    return store_pack(args.values + first, pack);
  }
  for (int64_t i = first; i < args.size; ++i) args.values[i] *= args.scale;
}

/// Scales half spectra, makes real the terms that are their own conjugates, and may continue them.
__global__ void make_hermitian(const __grid_constant__ HermitianArgs args) {
  const int64_t index = thread_number();
  if (index >= args.size) return;
  int64_t row = index;
  const int64_t term = args.terms.split(row);
  const bool is_mirrored = 2 * term > args.n;
  Complex value = static_cast<const Complex*>(
      args.source)[row * (args.n / 2 + 1) + (is_mirrored ? args.n - term : term)];
  if (is_mirrored) value.im = -value.im;
  static_cast<Complex*>(args.destination)[index] = {
      value.re * args.scale, term == 0 || 2 * term == args.n ? 0 : value.im * args.scale};
}

}  // namespace brazen::cuda
