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

/// Where a position and a tap meet the input on the axes from kFirst on, or -1 if that is outside.
template <int kAxes, int kFirst = 0>
__forceinline__ int64_t meeting(const Window& window, const Position<kAxes>& position,
                                const Tap<kAxes>& tap) {
  int64_t offset = position.rest * window.image_stride;
  bool is_inside = true;
#pragma unroll
  for (int i = kFirst; i < kAxes; ++i) {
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

/// Adds `count` taps along the innermost axis, from `tap` on, to neighbouring positions' sums.
template <class T, int kPack, int kAxes, int kWide>
__forceinline__ void add_taps(Pack<Wide<T>, kPack> (&sums)[kWide], const Window& window,
                              const T* input, const T* weights, const Position<kAxes>& position,
                              const Tap<kAxes>& tap, int count) {
  const int64_t line = meeting<kAxes, 1>(window, position, tap);
  if (line < 0) return;
#pragma unroll
  for (int i = 0; i < kAxes; ++i) weights += tap.at[i] * window.axes[i].weight_stride;
  const WindowAxis& axis = window.axes[0];
  uint64_t at = axis.origin + position.at[0] * kWide * axis.step + tap.at[0] * axis.gap;
  input += line + static_cast<int64_t>(at * axis.input_stride);
#pragma unroll 2
  for (; count > 0; --count) {
    const Pack<T, kPack> w = load_pack<kPack>(weights);
    Pack<T, kPack> x[kWide];
    const auto is_inside = [&](int j) { return at + j * axis.step < axis.length; };
#pragma unroll
    for (int j = 0; j < kWide; ++j) {
      if (is_inside(j)) x[j] = load_pack<kPack>(input + j * axis.step * axis.input_stride);
    }
#pragma unroll
    for (int j = 0; j < kWide; ++j) {
#pragma unroll
      for (int i = 0; i < kPack; ++i) {
        if (is_inside(j)) sums[j][i] = sums[j][i] + widen(x[j][i]) * widen(w[i]);
      }
    }
    at += axis.gap;
    input += axis.gap * axis.input_stride;
    weights += axis.weight_stride;
  }
}

/// A thread sums one part of the taps for kPack channels at kDepthwiseWidth positions.
template <class T, int kPack, int kAxes>
__global__ __launch_bounds__(kConvThreads) void depthwise_conv(
    const __grid_constant__ DepthwiseArgs args) {
  using Sum = Wide<T>;
  const Window& window = args.window;
  // If the compiler sees that `channel` is a multiple of kPack, it takes the stores apart.
  int64_t index = thread_number() * kPack;
  const int64_t channel = args.channels.split(index), channels = args.channels.divisor;
  int64_t line = index, source = channel;
  const int64_t first_output = window.axes[0].outputs.split(line) * kDepthwiseWidth;
  const Position<kAxes> position(window, args.positions.split(index));
  const int64_t first = index * args.part_taps;
  args.multiplier.split(source);
  await_inputs();
  if (first >= args.taps) return;

  Pack<Sum, kPack> sums[kDepthwiseWidth] = {};
  Tap<kAxes> tap(window, first);
  for (int left = args.taps - first < args.part_taps ? args.taps - first : args.part_taps;
       left > 0;) {
    const int64_t on_line = window.axes[0].taps.divisor - tap.at[0];
    const int count = on_line < left ? on_line : left;
    add_taps(sums, window, static_cast<const T*>(window.input) + source,
             static_cast<const T*>(args.weights) + channel * args.channel_stride, position, tap,
             count);
    left -= count;
    tap.at[0] += count - 1;
    tap.next(window);
  }
#pragma unroll
  for (int j = 0; j < kDepthwiseWidth; ++j) {
    if (first_output + j >= args.line_outputs) return;
    const int64_t place = (line * args.line_outputs + first_output + j) * channels + channel;
    if (args.part_taps < args.taps) {
      store_pack(static_cast<Sum*>(args.out) + place, sums[j]);
    } else {
      store_pack(static_cast<T*>(args.out) + place, narrow_pack<T>(sums[j]));
    }
  }
}

}  // namespace brazen::cuda
