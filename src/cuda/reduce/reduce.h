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

/// The tiles that reductions along rows, and softmax, choose.
ThreadTile reduction_tile(const Tensor& values, int axis, bool allows_packs);
ThreadTile softmax_tile(const Tensor& rows);

/// The type in reducers.cuh that combines `dtype` for a result of dtype `result`.
std::string reducer_for(op::Combine combine, Dtype dtype, Dtype result);

/// A launch that reduces one axis.
struct Reduction {
  std::string_view reducer;
  bool has_columns;
  ThreadTile tile;
  Launch launch;
  ReduceArgs args;
};

/// Launches the reduction of row-major values that it computes, and that have no memory.
struct Producer {
  bool has_packs;  ///< Whether it can give a whole, aligned pack at a time.
  std::function<void(const Reduction&)> launch;
};

/// Gives row-major results in which `axis` has length 1. `reducer` is a type of reducers.cuh.
Tensor reduce_axis(std::string_view reducer, Tensor values, int axis, Dtype dtype,
                   double divisor = 1, const Producer* producer = nullptr);

/// Does the work of a task with op::kReduce's parameters, on `input`. With a producer, there must
/// be something to combine.
void reduce(Task& task, const Tensor& input, const Producer* producer = nullptr);

}  // namespace brazen::cuda
