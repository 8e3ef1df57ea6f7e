#pragma once

// The heads' norms, RoPE and the writes to the cache, for a few tokens, in one launch.

#include "cuda/kernels/attention/input_args.h"
#include "cuda/kernels/attention/rope.cuh"
#include "cuda/kernels/rowwise/norm.cuh"

namespace brazen::cuda {

template <class T, int kBranches>
__global__ __launch_bounds__(kInputWarps* kWarp) void attention_input(
    const __grid_constant__ AttentionInputArgs<kBranches> args) {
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
  if (branch.angles.periods != nullptr && is_turned) prefetch_line(branch.angles.periods + pair);
  await_inputs();
  if (is_spare) return;
  const int slot = branch.slot(batch, position);

  const auto each_feature = [&](auto visit) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      if (places[i] < branch.width) visit(i, places[i]);
    }
  };
  T values[2] = {};
  if (branch.stages & InputBranch::kNorm) {
    // Each warp of a row measures all of it, so that none waits for another.
    const NormArgs norm{.x = {.length = branch.width},
                        .eps = branch.eps,
                        .centered = branch.stages & InputBranch::kCentered};
    const NormalizedRow<T, 1> normalized(norm, row, branch.width);
    each_feature([&](int i, int at) {
      float value = normalized[{kHeldPacks, at}][0];
      if (weight != nullptr) value *= widen(weight[at]);
      if (bias != nullptr) value += widen(bias[at]);
      values[i] = narrow<T>(value);
    });
  } else {
    each_feature([&](int i, int at) { values[i] = row[at]; });
  }
  if (branch.stages & InputBranch::kScale) {
    for (T& value : values) value = narrow<T>(widen(value) * branch.scale);
  }
  if (is_turned) {
    float turned[2] = {widen(values[0]), widen(values[1])};
    Rotation<1>(branch.angles, pair, branch.angles.offsets[batch] + position)
        .turn(0, turned[0], turned[1]);
    for (int i = 0; i < 2; ++i) values[i] = narrow<T>(turned[i]);
  }
  T* out = branch.out_row<T>(slot, batch, head, position);
  if (out != nullptr) each_feature([&](int i, int at) { out[at] = values[i]; });
}

}  // namespace brazen::cuda
