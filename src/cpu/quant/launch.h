#pragma once

// The ways to cut quantized products into tasks. Each output is summed by one task, in an order
// that the cuts do not change.

#include "cpu/quant/dispatch.h"

namespace brazen::cpu {

/// For x @ w^T: packs the activations, and then gives each task some rows of the weights.
void launch_by_rows(std::span<const MatmulChoice> choices);
/// For x @ w: gives each task a chunk of the weights' columns.
void launch_by_columns(std::span<const MatmulChoice> choices);
/// For either: the dense gemm, whose packing step dequantizes the weights.
void launch_dense(std::span<const MatmulChoice> choices);

}  // namespace brazen::cpu
