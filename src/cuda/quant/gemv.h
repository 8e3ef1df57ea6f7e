#pragma once

// The kernels for few rows of x (kernels/quant/gemv/), as rows of the table in dispatch.cpp.

#include <algorithm>
#include <bit>

#include "cuda/quant/product.h"

namespace brazen::cuda {

/// They read the weights again for each so many rows of x, or tokens, which each cost a thread up
/// to 32 registers.
inline constexpr int64_t kFewRows = 4;

bool supports_gemv(const QuantizedProduct& p);
void launch_gemv(const QuantizedProduct& p);

bool supports_gemv_sm90(const QuantizedProduct& p);
void launch_gemv_sm90(const QuantizedProduct& p);
/// Whether gemv_sm90 would take its faster path, which reads the weights once for 16 tokens.
bool uses_fragment_loader(const QuantizedProduct& p);

bool supports_gemv_transposed(const QuantizedProduct& p);
void launch_gemv_transposed(const QuantizedProduct& p);

/// The first power of two that is at least `count`, or else `most`, which is one.
inline int64_t power_of_two_for(int64_t count, int64_t most) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(std::min(count, most))));
}

}  // namespace brazen::cuda
