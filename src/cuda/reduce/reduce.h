#pragma once

#include "cuda/reduce/lines.h"

namespace brazen::cuda {

/// What a thread loads in one step: `packs` packs of `pack` elements. See kernels/reduce/packs.cuh.
struct ThreadTile {
  int pack, packs;
  int64_t count() const { return int64_t{pack} * packs; }
};

/// Whether the last axis is dense, and the others step by whole packs. The address plays no part,
/// since the choice changes the order of sums.
bool suits_packs(const Tensor& values);

ThreadTile row_tile(const Tensor& values, int axis, bool has_packs);

/// Gives row-major results in which `axis` has length 1. `reducer` is a type of reducers.cuh.
Tensor reduce_axis(std::string_view reducer, Tensor values, int axis, Dtype dtype,
                   double divisor = 1);

}  // namespace brazen::cuda
