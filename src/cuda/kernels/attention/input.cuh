#pragma once

// The heads' norms, RoPE and the writes to the cache, for a few tokens, in one launch.

#include "cuda/kernels/attention/input_args.h"
#include "cuda/kernels/attention/rope.cuh"
#include "cuda/kernels/rowwise/norm.cuh"

namespace brazen::cuda {

/// A guess at a row's integer, which may come before `await_inputs`.
__forceinline__ int64_t peek(const RowIntegers& integers, int row) {
  if (integers.array.data == nullptr || integers.array.item_bytes != 4) return integers.value;
  return peek(static_cast<const int*>(integers.array.data) + row * integers.stride);
}

template <class T, int kBranches>
__global__ __launch_bounds__(kInputWarps* kWarp) void attention_input(
    const __grid_constant__ AttentionInputArgs<kBranches> args) {
  admit_next_kernel();
  const InputBranch& branch = args.branches[blockIdx.y];
  int batch = blockIdx.x * kInputWarps + threadIdx.y;
  const bool is_spare = batch >= branch.jobs;
  const int pair = branch.parts.split(batch) * kWarp + threadIdx.x;
  const int position = branch.positions.split(batch);
  const int head = branch.heads.split(batch);
  const bool is_turned = pair < branch.pairs;
  const bool is_adjacent = (branch.stages & InputBranch::kTraditional) || !is_turned;
  const int first = is_adjacent ? 2 * pair : pair;
  const int places[2] = {first, first + (is_adjacent ? 1 : branch.pairs)};
  const T* row = branch.x.row<T>(batch, head, position);
  const auto* weight = static_cast<const T*>(branch.weight);
  const auto* bias = static_cast<const T*>(branch.bias);
  if (weight != nullptr && first < branch.width) prefetch_line(weight + first);
  // Without periods to read, a position is all that the angles need, and it was most likely written
  // long ago. So they are worked out while the kernel before this one runs.
  const RopeAngles& angles = branch.angles;
  if (angles.periods != nullptr && is_turned) prefetch_line(angles.periods + pair);
  int64_t guess = 0;
  Rotation<1> rotation;
  if (!is_spare && is_turned) {
    guess = peek(angles.offsets, batch);
    if (angles.periods == nullptr) rotation = {angles, pair, guess + position};
  }
  await_inputs();
  if (is_spare) return;

  // All loads start before any is used.
  const auto each_feature = [&](auto visit) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      if (places[i] < branch.width) visit(i, places[i]);
    }
  };
  T values[2] = {}, factors[2] = {};
  each_feature([&](int i, int at) {
    values[i] = row[at];
    if (weight != nullptr) factors[i] = weight[at];
  });
  const int slot = branch.slot(batch, position);
  const int64_t offset = is_turned ? angles.offsets[batch] : 0;
  if (branch.stages & InputBranch::kNorm) {
    // Each warp of a row measures all of it, so that none waits for another.
    const NormArgs norm{.x = {.length = branch.width},
                        .eps = branch.eps,
                        .centered = branch.stages & InputBranch::kCentered};
    const NormalizedRow<T, 1> normalized(norm, row, branch.width);
    each_feature([&](int i, int at) {
      float value = normalized.normalize(widen(values[i]));
      if (weight != nullptr) value *= widen(factors[i]);
      if (bias != nullptr) value += widen(bias[at]);
      values[i] = narrow<T>(value);
    });
  }
  if (branch.stages & InputBranch::kScale) {
    for (T& value : values) value = narrow<T>(widen(value) * branch.scale);
  }
  if (is_turned) {
    float turned[2] = {widen(values[0]), widen(values[1])};
    if (angles.periods != nullptr || offset != guess) rotation = {angles, pair, offset + position};
    rotation.turn(0, turned[0], turned[1]);
    for (int i = 0; i < 2; ++i) values[i] = narrow<T>(turned[i]);
  }
  T* out = branch.out_row<T>(slot, batch, head, position);
  if (out != nullptr) each_feature([&](int i, int at) { out[at] = values[i]; });
}

}  // namespace brazen::cuda
