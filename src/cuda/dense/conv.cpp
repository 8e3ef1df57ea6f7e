// Convolution as a product of patches and weights, a bounded piece at a time, or directly if it is
// depthwise.

#include <algorithm>
#include <bit>

#include "core/ops/conv_phases.h"
#include "core/runtime/backend.h"
#include "cuda/dense/blas.h"
#include "cuda/dense/tiles.h"
#include "cuda/kernels/dense/conv_args.h"
#include "cuda/launch/launch.h"
#include "cuda/tensors.h"

namespace brazen::cuda {
namespace {

using op::ConvProblem;

/// The input's strides are counted in words of `unit` elements.
Window window_of(const ConvProblem& problem, const Strides& tap_strides, int64_t unit) {
  Window window{problem.x.data, problem.x.stride(0) / unit, {}};
  const auto axes = static_cast<int>(problem.slides.size());
  for (int axis = 0; axis < axes; ++axis) {
    const op::Slide& slide = problem.slides[axis];
    window.axes[axes - 1 - axis] = {divider_by(slide.outputs),
                                    divider_by(slide.taps),
                                    slide.length,
                                    slide.origin,
                                    slide.step,
                                    slide.gap,
                                    slide.input_stride / unit,
                                    tap_strides[axis]};
  }
  return window;
}

/// The weights as a matrix with a row of `depth` for each output channel, ending in zeros.
Tensor weight_rows(const Tensor& w, int64_t depth) {
  const Shape shape{w.dim(0), depth};
  if (product(shape) == w.size()) return row_major(w, 16).view(shape, {depth, 1});
  Tensor rows = empty(shape, w.dtype);
  fill_with_zeros(rows);
  Strides strides = row_major_strides(w.shape);
  strides[0] = depth;
  copy(w, rows.view(w.shape, strides));
  return rows;
}

/// Multiplies `count` patches, as (position, group, depth), into the positions from `first` on.
void multiply_patches(const ConvProblem& problem, const Tensor& patches, const Tensor& weights,
                      int64_t first, int64_t count) {
  const int64_t groups = problem.groups, depth = weights.dim(1), outputs = weights.dim(0);
  const int64_t each = outputs / groups;
  multiply(patches.view({groups, count, depth}, {depth, groups * depth, 1}),
           weights.view({groups, depth, each}, {each * depth, 1, depth}),
           problem.out.view({groups, count, each}, {each, outputs, 1}, first * outputs));
}

DenseTile choose_tile(int64_t positions, int64_t outputs) {
  if (gpu().architecture != 90)
    return outputs <= 64 ? mma_tile(128, 64, 32, 4, 1, 4) : mma_tile(128, 128, 32, 2, 2, 4);
  if (outputs <= 64) return wgmma_tile(128, 64, 3);
  const bool fills_wide_tiles =
      (outputs - 1) % 256 >= 128 &&
      ceil_div(positions, 128) * ceil_div(outputs, 256) >= gpu().processors;
  return fills_wide_tiles ? wgmma_tile(128, 256, 4) : wgmma_tile(128, 128, 3);
}

/// Stores no patches. Returns false if the kernel cannot do it, or would leave the chip idle.
bool try_implicit(const ConvProblem& problem) {
  // The library can split a depth that is longer than this among multiprocessors.
  constexpr int64_t kShortDepth = 2048;
  const Tensor& w = problem.w;
  const int64_t positions = problem.positions(), depth = w.size() / w.dim(0);
  const int64_t outputs = w.dim(0) / problem.groups;
  int64_t taps = 0;
  for (const op::Slide& slide : problem.slides) taps += slide.taps;
  const DenseTile tile = choose_tile(positions, outputs);
  const int64_t blocks = problem.groups * ceil_div(positions, tile.m) * ceil_div(outputs, tile.n);
  if (!has_tensor_cores(w.dtype) || w.dim(-1) % 8 != 0 || taps > kMostImplicitTaps ||
      depth > INT32_MAX / 2 || (depth > kShortDepth && 2 * blocks < gpu().processors)) {
    return false;
  }
  // Of the patches, only their shape and where each group starts matter here.
  const int64_t groups = problem.groups, channels = w.dim(-1);
  const DenseGemm gemm(
      problem.x.view({groups, positions, depth}, {channels, 0, 1}),
      weight_rows(w, depth).view({groups, depth, outputs}, {outputs * depth, 1, depth}),
      problem.out.view({groups, positions, outputs}, {outputs, w.dim(0), 1}));
  ImplicitConvArgs args{gemm.problem(tile), window_of(problem, dims(w.strides, 1), 1),
                        divider_by(channels)};
  if (!gemm.walk_batch(args.problem)) return false;
  launch(kernel("dense/implicit_gemm_conv.cuh", "implicit_gemm_conv", gemm.tile_type(tile),
                gemm.store_type(), problem.slides.size()),
         launch_of(tile, blocks, true), args);
  return true;
}

void convolve_patches(const ConvProblem& problem) {
  constexpr int64_t kPieceBytes = int64_t{128} << 20;
  const Tensor& w = problem.w;
  const int64_t positions = problem.positions(), exact_depth = w.size() / w.dim(0);
  if (problem.is_pointwise()) {
    return multiply_patches(problem, problem.x, weight_rows(w, exact_depth), 0, positions);
  }
  if (try_implicit(problem)) return;
  // The library's fast kernels need rows of whole 16 bytes.
  const int64_t depth = round_up(exact_depth, 16 / w.itemsize());
  const Tensor weights = weight_rows(w, depth);
  const int64_t word =
      int64_t{1} << std::countr_zero(static_cast<uint64_t>(w.dim(-1) * w.itemsize()) | 16U);
  const int64_t unit = word / w.itemsize(), row = problem.groups * depth;
  const int64_t piece =
      ceil_div(positions, ceil_div(positions, ceil_div(kPieceBytes / w.itemsize(), row)));
  const Tensor patches = empty({piece, row}, w.dtype);
  const GpuKernel& gather =
      kernel("dense/conv.cuh", "gather_patches", word == 16 ? "uint4" : cat("uint", 8 * word, "_t"),
             problem.slides.size());
  PatchArgs args{window_of(problem, dims(w.strides, 1), unit),
                 patches.data,
                 0,
                 0,
                 divider_by(problem.groups),
                 divider_by(depth / unit),
                 divider_by(w.dim(-1) / unit)};
  for (; args.first < positions; args.first += piece) {
    args.count = std::min(piece, positions - args.first);
    const int64_t threads = ceil_div(args.count, kPatchesEach) * row / unit;
    launch(gather, {ceil_div(threads, kConvThreads), kConvThreads, 0, true}, args);
    multiply_patches(problem, patches, weights, args.first, args.count);
  }
}

/// Sums the rows of a matrix into the elements of `out`.
void add_up_rows(const Tensor& rows, const Tensor& out) {
  const Tensor ones = empty({1, rows.dim(0)}, rows.dtype);
  const double wide = 1;
  const float pair[] = {1, 0};
  const void* one = rows.dtype == float64 ? static_cast<const void*>(&wide) : pair;
  copy(Tensor::wrap(one, {}, rows.dtype).broadcast_to(ones.shape), ones);
  multiply(ones, rows, out.view({1, out.size()}, {out.size(), 1}));
}

/// How many taps one thread sums. A weight's gradient has few outputs and very many taps, which are
/// then split until there are threads to fill the chip.
int64_t choose_part_taps(int64_t taps, int64_t threads) {
  constexpr int64_t kThreadsEach = 1024, kLeastTaps = 32, kMostTaps = 1 << 16;
  if (taps <= 2 * kLeastTaps) return taps;
  const int64_t parts = ceil_div(kThreadsEach * gpu().processors, threads);
  return std::clamp(ceil_div(taps, parts), kLeastTaps, kMostTaps);
}

void convolve_depthwise(const ConvProblem& problem) {
  // With fewer positions than this, copying the weights costs more than packs save.
  constexpr int64_t kManyPositions = 32;
  Tensor by_tap = problem.w.with_axis_last(0);
  const int64_t channels = by_tap.dim(-1), taps = by_tap.size() / channels;
  const bool is_in_order = has_aligned_rows(by_tap, 16);
  const bool takes_packs = channels == problem.groups && channels * by_tap.itemsize() % 16 == 0 &&
                           (is_in_order || problem.positions() >= kManyPositions);
  if (takes_packs && !is_in_order) by_tap = row_major(by_tap, 16);
  const int64_t pack = takes_packs ? 16 / by_tap.itemsize() : 1;

  const int64_t line_outputs = problem.slides.back().outputs;
  const int64_t line_runs = ceil_div(line_outputs, kDepthwiseWidth);
  const int64_t runs = problem.positions() / line_outputs * line_runs;
  const int64_t threads = runs * channels / pack;
  const int64_t part_taps = choose_part_taps(taps, threads), parts = ceil_div(taps, part_taps);
  const Tensor& out = problem.out;
  const Tensor sums =
      parts == 1 ? out : empty({parts, out.size()}, is_half(out.dtype) ? float32 : out.dtype);
  DepthwiseArgs args{window_of(problem, by_tap.strides, 1),
                     by_tap.data,
                     by_tap.stride(-1),
                     sums.data,
                     divider_by(channels),
                     divider_by(runs),
                     divider_by(channels / problem.groups),
                     taps,
                     part_taps,
                     line_outputs};
  args.window.axes[0].outputs = divider_by(line_runs);
  launch(kernel("dense/conv.cuh", "depthwise_conv", out.dtype, pack, problem.slides.size()),
         {ceil_div(parts * threads, kConvThreads), kConvThreads, 0, true}, args);
  if (parts > 1) add_up_rows(sums, out);
}

void solve(const ConvProblem& problem) {
  // With so few outputs for each input channel, patches would cost more than the products.
  constexpr int64_t kMostOutputsEach = 4;
  const Tensor& w = problem.w;
  if (w.size() == 0) return fill_with_zeros(problem.out);
  const bool is_depthwise = w.dim(-1) == 1 && w.dim(0) <= kMostOutputsEach * problem.groups;
  is_depthwise ? convolve_depthwise(problem) : convolve_patches(problem);
}

void conv_kernel(Task& task) {
  if (task.output().ndim() - 2 > kMaxAxes) return task.run_on_cpu("it has too many spatial axes");
  const Tensor& w = task.input(1);
  const Tensor& out = task.allocate();
  const op::ConvPhases phases(task.params(), task.input(0).shape, w, out);
  if (task.input(0).size() == 0 || w.size() == 0) return fill_with_zeros(out);
  const Tensor x = row_major(task.input(0), 16);
  if (phases.count() == 1) return solve(phases.part(0, x));
  for (int64_t number = 0; number < phases.count(); ++number) {
    ConvProblem part = phases.part(number, x);
    const Tensor target = std::exchange(part.out, empty(part.out.shape, out.dtype));
    solve(part);
    copy(part.out, target);
  }
}

const RegisterKernel kConv(op::kConv, DeviceType::gpu, conv_kernel);

}  // namespace
}  // namespace brazen::cuda
