#pragma once

#include "cuda/kernels/dense/conv_args.h"
#include "cuda/kernels/threads.cuh"

namespace brazen::cuda {

/// A position or a tap, as a coordinate on each spatial axis and what is left over.
template <int kAxes, Divider WindowAxis::* kLength>
struct Coordinates {
  Coordinates(const Window& window, int64_t index) : rest(index) {
#pragma unroll
    for (int axis = 0; axis < kAxes; ++axis) at[axis] = (window.axes[axis].*kLength).split(rest);
  }

  __forceinline__ void next(const Window& window) {
#pragma unroll
    for (int axis = 0; axis < kAxes; ++axis) {
      if (++at[axis] < (window.axes[axis].*kLength).divisor) return;
      at[axis] = 0;
    }
    ++rest;
  }

  int64_t at[kAxes], rest;
};

template <int kAxes>
using Position = Coordinates<kAxes, &WindowAxis::outputs>;
template <int kAxes>
using Tap = Coordinates<kAxes, &WindowAxis::taps>;

/// Where a position and a tap meet the input, or -1 if that is outside it.
template <int kAxes>
__forceinline__ int64_t meeting(const Window& window, const Position<kAxes>& position,
                                const Tap<kAxes>& tap) {
  int64_t offset = position.rest * window.image_stride;
  bool is_inside = true;
#pragma unroll
  for (int i = 0; i < kAxes; ++i) {
    const WindowAxis& axis = window.axes[i];
    const uint64_t at = axis.origin + position.at[i] * axis.step + tap.at[i] * axis.gap;
    is_inside &= at < axis.length;
    offset += at * axis.input_stride;
  }
  return is_inside ? offset : -1;
}

template <class Word, int kAxes>
__global__ __launch_bounds__(kConvThreads) void gather_patches(
    const __grid_constant__ PatchArgs args) {
  int64_t index = thread_number();
  const int64_t column = args.columns.split(index), group = args.groups.split(index);
  const int64_t first = index * kPatchesEach;
  int64_t tap_number = column;
  const int64_t channel = group * args.channels.divisor + args.channels.split(tap_number);
  const Tap<kAxes> tap(args.window, tap_number);
  Position<kAxes> position(args.window, args.first + first);
  await_inputs();
  Word words[kPatchesEach];
#pragma unroll
  for (int i = 0; i < kPatchesEach; ++i, position.next(args.window)) {
    const int64_t at = meeting(args.window, position, tap);
    const bool is_read = first + i < args.count && tap.rest == 0 && at >= 0;
    words[i] = is_read ? static_cast<const Word*>(args.window.input)[at + channel] : Word{};
  }
  const int64_t row = args.groups.divisor * args.columns.divisor;
  Word* to = static_cast<Word*>(args.patches) + first * row + group * args.columns.divisor + column;
#pragma unroll
  for (int i = 0; i < kPatchesEach; ++i) {
    if (first + i < args.count) to[i * row] = words[i];
  }
}

/// A thread sums one part of the taps for kPack channels at one position.
template <class T, int kPack, int kAxes>
__global__ __launch_bounds__(kConvThreads) void depthwise_conv(
    const __grid_constant__ DepthwiseArgs args) {
  using Sum = Wide<T>;
  int64_t index = thread_number();
  int64_t channel = args.packs.split(index) * kPack;
  const Position<kAxes> position(args.window, args.positions.split(index));
  const int64_t first = index * args.part_taps;
  const T* weights = static_cast<const T*>(args.weights) + channel * args.channel_stride;
  args.multiplier.split(channel);
  const T* input = static_cast<const T*>(args.window.input) + channel;
  await_inputs();
  if (first >= args.taps) return;

  Pack<Sum, kPack> sums = {};
  Tap<kAxes> tap(args.window, first);
  const int count = args.taps - first < args.part_taps ? args.taps - first : args.part_taps;
#pragma unroll 4
  for (int done = 0; done < count; ++done, tap.next(args.window)) {
    const int64_t at = meeting(args.window, position, tap);
    int64_t weight = 0;
#pragma unroll
    for (int i = 0; i < kAxes; ++i) weight += tap.at[i] * args.window.axes[i].weight_stride;
    // Zeros in place of a branch, so that several taps' loads are in flight.
    const auto x = at >= 0 ? load_pack<kPack>(input + at) : Pack<T, kPack>{};
    const auto w = at >= 0 ? load_pack<kPack>(weights + weight) : Pack<T, kPack>{};
#pragma unroll
    for (int i = 0; i < kPack; ++i) sums[i] = sums[i] + widen(x[i]) * widen(w[i]);
  }
  const int64_t place = thread_number() * kPack;
  if (args.part_taps < args.taps) return store_pack(static_cast<Sum*>(args.out) + place, sums);
  Pack<T, kPack> rounded;
#pragma unroll
  for (int i = 0; i < kPack; ++i) rounded[i] = narrow<T>(sums[i]);
  store_pack(static_cast<T*>(args.out) + place, rounded);
}

}  // namespace brazen::cuda
