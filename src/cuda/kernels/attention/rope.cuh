#pragma once

#include "cuda/kernels/attention/args.h"
#include "cuda/kernels/ptx/copy.cuh"
#include "cuda/kernels/threads.cuh"

namespace brazen::cuda {

/// The cosines and sines of kPack neighbouring pairs at one position.
template <int kPack>
struct Rotation {
  Rotation() = default;
  __forceinline__ Rotation(const RopeAngles& args, int64_t first_pair, int64_t position) {
    // Whole turns are dropped in double precision, so late positions are as exact as early ones.
    double turns = args.rate * static_cast<double>(position);
    if (args.periods == nullptr) {
      double power = args.ratio;
      for (int64_t bits = first_pair; bits != 0; bits >>= 1, power *= power) {
        if (bits & 1) turns *= power;
      }
    }
#pragma unroll
    for (int i = 0; i < kPack; ++i, turns *= args.ratio) {
      const double own = args.periods != nullptr ? turns / args.periods[first_pair + i] : turns;
      sincospif(2 * static_cast<float>(own - rint(own)), &sines[i], &cosines[i]);
    }
  }

  __forceinline__ void turn(int pair, float& first, float& second) const {
    const float turned = first * cosines[pair] - second * sines[pair];
    second = second * cosines[pair] + first * sines[pair];
    first = turned;
  }

  float cosines[kPack], sines[kPack];
};

/// A thread takes two packs of features at one position, through a group of heads that share its
/// angles.
template <class T, int kPack>
__global__ __launch_bounds__(kRopeThreads) void rope(const __grid_constant__ RopeArgs args) {
  int64_t batch = thread_number();
  const bool is_spare = batch >= args.threads;
  const int64_t pair = args.parts.split(batch) * kPack;
  const int64_t position = args.positions.split(batch);
  const int64_t head = args.head_groups.split(batch) * args.heads_each;
  const int heads = min(args.heads_each, args.heads - head);
  const bool is_turned = pair < args.pairs, is_adjacent = args.traditional || !is_turned;
  const int64_t first = is_adjacent ? 2 * pair : pair, gap = is_adjacent ? kPack : args.pairs;
  const T* x = args.x.row<T>(batch, head, position) + first;
  T* out = args.out.row<T>(batch, head, position) + first;
  if (args.angles.periods != nullptr && is_turned) prefetch_line(args.angles.periods + pair);
  await_inputs();
  if (is_spare) return;

  if (!is_turned) {
    for (int i = 0; i < heads; ++i, x += args.x.head_stride, out += args.out.head_stride) {
      store_pack(out, load_pack<kPack>(x));
      if (first + gap < args.width) store_pack(out + gap, load_pack<kPack>(x + gap));
    }
    return;
  }
  // Each head's loads are under way while the angles, or the head before, are worked on.
  Pack<T, kPack> next[2] = {load_pack<kPack>(x), load_pack<kPack>(x + gap)};
  const Rotation<kPack> rotation(args.angles, pair, args.angles.offsets[batch] + position);
#pragma unroll 1
  for (int left = heads; left > 0; --left, out += args.out.head_stride) {
    Pack<float, kPack> values[2] = {widen_pack(next[0]), widen_pack(next[1])};
    if (left > 1) {
      x += args.x.head_stride;
      next[0] = load_pack<kPack>(x);
      next[1] = load_pack<kPack>(x + gap);
    }
    const auto feature = [&](int i) -> float& { return values[i / kPack][i % kPack]; };
    if (args.traditional) {
#pragma unroll
      for (int i = 0; i < kPack; ++i) rotation.turn(i, feature(2 * i), feature(2 * i + 1));
    } else {
#pragma unroll
      for (int i = 0; i < kPack; ++i) rotation.turn(i, feature(i), feature(i + kPack));
    }
    store_pack(out, narrow_pack<T>(values[0]));
    store_pack(out + gap, narrow_pack<T>(values[1]));
  }
}

}  // namespace brazen::cuda
