#pragma once

// Products of one x that a single launch takes together.

#include <optional>
#include <span>
#include <vector>

#include "cuda/kernels/upcoming.h"
#include "cuda/quant/product.h"

namespace brazen::cuda {

/// One product with the columns of all, each rounded up to a multiple of `unit`, by which to choose
/// a kernel. Gives nothing unless a kernel that is made and shaped for one can read the others.
std::optional<QuantizedProduct> as_one_product(std::span<const QuantizedProduct> products,
                                               bool is_paired, int64_t unit = 1);

/// Gives `first` the first's weights, and describes all by how they differ from those. A block
/// takes `block_rows` rows of one, or of both of a pair. The result is the copies that had to be
/// made.
std::vector<Buffer> bind_siblings(std::span<const QuantizedProduct> products, bool is_paired,
                                  int64_t block_rows, Packed& first,
                                  Sibling (&siblings)[kMaxSiblings]);

}  // namespace brazen::cuda
