#pragma once

// As input.cuh, for many tokens or for rows that are quantized. A lane has eight neighbouring
// features, a row has the block's lanes along x, and some heads in turn share their angles.

#include "cuda/kernels/attention/input_args.h"
#include "cuda/kernels/attention/rope.cuh"
#include "cuda/kernels/quant/shared_range.cuh"
#include "cuda/kernels/rowwise/norm.cuh"

namespace brazen::cuda {

/// RoPE on a lane's features. Unless pairs are neighbours, their other halves are another lane's.
class PackRotation {
 public:
  __forceinline__ PackRotation(const InputBranch& branch, int batch, int position)
      : branch_(branch) {
    if (!is_turned()) return;
    const int64_t turns = branch.angles.offsets[batch] + position;
    const int pair = is_traditional() ? first() / 2 : first() - (is_low() ? 0 : branch.pairs);
    halves_[0] = {branch.angles, pair, turns};
    if (!is_traditional()) halves_[1] = {branch.angles, pair + kHalf, turns};
  }

  /// The whole warp must call this.
  template <class T>
  __forceinline__ Pack<T, kInputPack> operator()(Pack<T, kInputPack> pack) const {
    Pack<float, kInputPack> own = widen_pack(pack);
    if (is_traditional()) {
#pragma unroll
      for (int i = 0; i < kHalf; ++i) halves_[0].turn(i, own[2 * i], own[2 * i + 1]);
    } else {
      const int partner = threadIdx.x + (is_low() ? branch_.pairs : -branch_.pairs) / kInputPack;
      const Pack<float, kInputPack> other = widen_pack(shuffle_words(pack, [&](uint32_t word) {
        return __shfl_sync(kAllLanes, word, is_turned() ? partner : 0, blockDim.x);
      }));
#pragma unroll
      for (int i = 0; i < kInputPack; ++i) {
        float low = is_low() ? own[i] : other[i], high = is_low() ? other[i] : own[i];
        halves_[i / kHalf].turn(i % kHalf, low, high);
        own[i] = is_low() ? low : high;
      }
    }
    return is_turned() ? narrow_pack<T>(own) : pack;
  }

 private:
  static constexpr int kHalf = kInputPack / 2;

  static int first() { return threadIdx.x * kInputPack; }
  bool is_traditional() const { return branch_.stages & InputBranch::kTraditional; }
  bool is_low() const { return first() < branch_.pairs; }
  bool is_turned() const { return first() < 2 * branch_.pairs; }

  const InputBranch& branch_;
  Rotation<kHalf> halves_[2] = {};
};

/// Quantizes to 8 bits as `quantize_stream` does. The whole warp must call this.
template <class T>
__forceinline__ void write_quantized(const InputBranch& branch, Pack<T, kInputPack> pack, int slot,
                                     int head, bool has_features) {
  static_assert(kInputPack == quant::kStreamCodes);
  const Pack<float, kInputPack> values = widen_pack(pack);
  const int lanes = branch.group_size / kInputPack;
  const quant::ScaleBias group = quant::affine_scale_bias(shared_range(values.items, lanes), 8);
  uint32_t* const codes = branch.slots.row<uint32_t>(branch.out, slot, head);
  if (codes == nullptr || !has_features) return;
  uint32_t words[2];
  quant::pack_affine(8, group, values.items, reinterpret_cast<uint8_t*>(words));
  codes[2 * threadIdx.x] = words[0];
  codes[2 * threadIdx.x + 1] = words[1];
  if (threadIdx.x % lanes != 0) return;
  const int at = threadIdx.x / lanes;
  branch.slots.row<T>(branch.groups.scales, slot, head)[at] = narrow<T>(group.scale);
  branch.slots.row<T>(branch.groups.biases, slot, head)[at] = narrow<T>(group.bias);
}

template <class T, int kBranches>
__global__ __launch_bounds__(kInputWarps* kWarp) void attention_input_packs(
    const __grid_constant__ AttentionInputArgs<kBranches> args) {
  const InputBranch& branch = args.branches[blockIdx.y];
  const int job = blockIdx.x * blockDim.y + threadIdx.y, first = threadIdx.x * kInputPack;
  // Spare lanes do the last job again, since the others need them for their shuffles.
  const bool has_features = job < branch.jobs && first < branch.width;
  int batch = min(job, branch.jobs - 1);
  const int position = branch.positions.split(batch);
  const int first_head = branch.heads.split(batch) * branch.heads_each;
  const T* row = branch.x.row<T>(batch, first_head, position);
  await_inputs();
  if (blockIdx.x * blockDim.y >= branch.jobs) return;

  const int slot = branch.slot(batch, position);
  for (int i = 0; i < branch.heads_each && has_features; ++i)
    prefetch_line(row + i * branch.x.head_stride + first);
  const PackRotation rotation(branch, batch, position);
  const NormArgs norm{.x = {.length = branch.width},
                      .weight = branch.weight,
                      .bias = branch.bias,
                      .eps = branch.eps,
                      .centered = branch.stages & InputBranch::kCentered};
#pragma unroll 1
  for (int head = first_head; head < first_head + branch.heads_each;
       ++head, row += branch.x.head_stride) {
    Pack<T, kInputPack> pack = {};
    if (branch.stages & InputBranch::kNorm) {
      normalize_row<kInputPack>(norm, row, branch.width,
                                [&](int64_t, Pack<T, kInputPack> normed) { pack = normed; });
    } else if (first < branch.width) {
      pack = load_pack<kInputPack>(row + first);
    }
    if (branch.stages & InputBranch::kScale) {
      for (T& value : pack.items) value = narrow<T>(widen(value) * branch.scale);
    }
    if (branch.pairs > 0) pack = rotation(pack);
    if (branch.group_size > 0) {
      write_quantized(branch, pack, slot, head, has_features);
    } else if (T* out = branch.out_row<T>(slot, batch, head, position); out && has_features) {
      store_pack(out + first, pack);
    }
  }
}

}  // namespace brazen::cuda
