#pragma once

// The heuristics of quantized products, which were fitted on an H100 and an H200.
//
// A cost is relative to the best gemm kernel that supports the product. It is 1 where the two were
// measured to take the same time, and away from there it only says which is faster.

#include "cuda/quant/gemm.h"

namespace brazen::cuda {

double gemv_cost(const QuantizedProduct& p);
double gemv_sm90_cost(const QuantizedProduct& p);
double dequantize_cublas_cost(const QuantizedProduct& p);
double gemm_cost(const QuantizedProduct& p, Mma mma);

inline constexpr int kMaxSplits = 32;

/// The tile, split-K and stages with the fewest estimated cycles, as far as `p.forced` allows.
GemmConfig best_gemm_config(const QuantizedProduct& p, Mma mma);

}  // namespace brazen::cuda
