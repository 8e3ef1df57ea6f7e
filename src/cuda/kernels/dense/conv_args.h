#pragma once

#include "cuda/kernels/dense/args.h"

namespace brazen::cuda {

inline constexpr int kConvThreads = 256;
/// A thread gathers one column of this many patches.
inline constexpr int kPatchesEach = 8;

/// Output p and tap t meet input origin + p * step + t * gap. Axis 0 is the innermost.
struct WindowAxis {
  Divider outputs, taps;
  int64_t length, origin, step, gap;
  int64_t input_stride, weight_stride;
};

/// The input is row-major.
struct Window {
  const void* input;
  int64_t image_stride;
  WindowAxis axes[kMaxAxes];
};

/// Writes the patches of some positions as (position, group, column), where the columns are the
/// taps and the channels, and then zeros. Everything is counted in the words that are moved.
struct PatchArgs {
  Window window;
  void* patches;
  int64_t first, count;
  Divider groups, columns, channels;
};

/// The taps of all axes, added up, must not be more than this.
inline constexpr int kMostImplicitTaps = 32;

struct ImplicitConvArgs {
  GemmProblem problem;
  Window window;
  Divider channels;  ///< Of a group. They are whole chunks of 16 bytes.
};

/// A depthwise thread has this many neighbouring positions on the innermost axis.
inline constexpr int kDepthwiseWidth = 4;

/// `positions`, and the outputs of the window's innermost axis, count such groups of positions.
struct DepthwiseArgs {
  Window window;
  const void* weights;
  int64_t channel_stride;  ///< Of the weights.
  /// The output or, if the taps are split into parts, sums as (part, position, channel).
  void* out;
  Divider channels, positions;
  Divider multiplier;  ///< How many output channels read each input channel.
  int64_t taps, part_taps;
  int64_t line_outputs;  ///< The output's length on the innermost axis.
};

}  // namespace brazen::cuda
