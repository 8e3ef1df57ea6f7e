// Reductions, softmax and logsumexp. A launch folds one axis, after neighbours have been merged.

#include <algorithm>

#include "core/ops/reduce_tasks.h"
#include "cuda/allocator.h"
#include "cuda/launch.h"
#include "cuda/reduce/lines.h"
#include "cuda/tensors.h"

namespace brazen::cuda {
namespace {

using op::Arrangement;
using op::Combine;

/// Blocks for each multiprocessor: enough to keep memory busy, and so many that the last ones to
/// run leave little of the chip idle.
constexpr int64_t kBusyBlocks = 4, kEvenBlocks = 32;
/// Steps of a block that make the cost of combining pieces small.
constexpr int64_t kLongPiece = 16;
/// A tile of columns is at least a cache line wide.
constexpr int kNarrowTileBits = 3;

int row_lane_bits(const Tensor& values, int axis, int most_threads) {
  const int64_t share = kFoldPacks * pack_length(values.itemsize());
  return bits_for(std::min<int64_t>(ceil_div(values.dim(axis), share), most_threads));
}

/// Threads lie across the columns, unless they are needed along them to fill the chip.
int column_lane_bits(int64_t matrices, int64_t length, int64_t packs) {
  int bits = bits_for(std::min<int64_t>(packs, kFoldThreads));
  while (bits > kNarrowTileBits && length > (kFoldThreads >> bits) * kFoldPacks) {
    const int64_t tiles = matrices * ceil_div(packs, int64_t{1} << bits);
    if (tiles >= (bits > bits_for(kWarp) ? kEvenBlocks : 1) * gpu().processors / 2) break;
    --bits;
  }
  return bits;
}

/// Into how many pieces to cut lines that would take each of `blocks` blocks this many steps.
int64_t piece_count(int64_t blocks, int64_t steps) {
  if (blocks > kMaxCutBlocks) return 1;
  const int64_t busy = std::min(steps, kBusyBlocks * gpu().processors / blocks);
  const int64_t even = std::min(steps / kLongPiece, kEvenBlocks * gpu().processors / blocks);
  return std::max({busy, even, int64_t{1}});
}

/// Gives row-major results in which `axis` has length 1. `fold` is a type of folds.cuh.
Tensor fold_axis(std::string_view fold, Tensor values, int axis, Dtype dtype, double divisor = 1) {
  Shape shape = values.shape;
  shape[axis] = 1;
  Tensor results = empty(shape, dtype);
  if (results.size() == 0) return results;
  const bool has_columns = axis + 1 < values.ndim() && values.dim(-1) > 1;
  FoldArgs args{.lines = lines_of(values, axis, values.ndim() - (has_columns ? 1 : 0)),
                .results = results.data,
                .divisor = divisor,
                .narrows = dtype == values.dtype};
  const int pack = pack_length(values.itemsize());
  int64_t blocks = 0, step = 0, width = 1;
  if (has_columns) {
    args.columns = values.dim(-1);
    args.column_stride = values.stride(-1);
    args.lane_bits =
        column_lane_bits(args.lines.count, args.lines.length, ceil_div(args.columns, pack));
    width = pack << args.lane_bits;
    args.tiles = divider_by(ceil_div(args.columns, width));
    blocks = args.lines.count * args.tiles.divisor;
    step = (kFoldThreads >> args.lane_bits) * kFoldPacks;
  } else {
    args.lane_bits = row_lane_bits(values, axis, kFoldThreads);
    blocks = ceil_div(args.lines.count, kFoldThreads >> args.lane_bits);
    step = (pack << args.lane_bits) * kFoldPacks;
  }
  const int64_t steps = std::max<int64_t>(ceil_div(args.lines.length, step), 1);
  const int64_t piece_steps =
      ceil_div(steps, width > kFoldThreads ? 1 : piece_count(blocks, steps));
  const int64_t pieces = ceil_div(steps, piece_steps);
  args.piece = piece_steps * step;
  const Buffer partials =
      pieces > 1 ? allocate(blocks * pieces * width * kMaxStateBytes) : Buffer();
  if (partials) args.partials = partials.data();
  launch(kernel("reduce/reduce.cuh", has_columns ? "fold_columns" : "fold_rows", fold),
         {.grid = {blocks, pieces}, .block = kFoldThreads, .overlaps = true}, args);
  return results;
}

/// `wanted` if a fold of `dtype` can store that, and otherwise the widened type.
Dtype stored_dtype(Dtype dtype, Dtype wanted) {
  if (wanted == dtype || size_of(dtype) >= 4) return dtype;
  if (is_half(dtype)) return float32;
  return wanted == uint32 ? uint32 : int32;
}

void deliver(Task& task, const Arrangement& arranged, const Tensor& results) {
  task.alias(
      converted(results.view(task.output().shape, arranged.result_strides), task.output().dtype));
}

void reduce_kernel(Task& task) {
  const Combine combine = op::checked_reduction(task);
  const Arrangement arranged(task);
  const bool is_exact = combine == Combine::max || combine == Combine::min;
  const int64_t count = arranged.values.size() / task.output().size();
  Tensor values = arranged.values;
  if (arranged.reduced.empty()) values = row_major(values);
  // The longest axis goes first, since it leaves the least.
  Axes axes = arranged.reduced;
  std::ranges::sort(axes, {}, [&](int axis) { return std::pair(-values.dim(axis), -axis); });
  for (const int axis : axes) {
    const bool is_last = axis == axes.back();
    const Dtype dtype =
        stored_dtype(values.dtype, is_last || is_exact ? task.output().dtype : int32);
    values = fold_axis(instance_of("Total", combiner(combine, values.dtype, size_of(dtype))),
                       values, axis, dtype, is_last && combine == Combine::mean ? count : 1);
  }
  deliver(task, arranged, values);
}

void arg_reduce_kernel(Task& task) {
  const Arrangement arranged(task);
  op::check_arg_reduction(task, arranged);
  if (arranged.reduced.empty()) return fill_with_zeros(task.allocate());
  const bool is_max = task.params<op::ReduceParams>().combine == Combine::max;
  const std::string fold =
      instance_of("Position", instance_of(is_max ? "Max" : "Min", arranged.values.dtype));
  deliver(task, arranged, fold_axis(fold, arranged.values, arranged.reduced[0], uint32));
}

/// Each row's logsumexp, or, in a dtype other than the rows' own, its `Exponentials`.
Tensor measure_rows(const Tensor& rows, Dtype dtype) {
  return fold_axis(instance_of("LogSumExp", rows.dtype), rows, rows.ndim() - 1, dtype);
}

void logsumexp_kernel(Task& task) {
  op::check_logsumexp(task);
  const Shape& shape = task.output().shape;
  task.alias(
      measure_rows(task.input(0), task.output().dtype).view(shape, row_major_strides(shape)));
}

void softmax_kernel(Task& task) {
  op::check_softmax(task);
  const Tensor& results = task.donate(0) ? task.output() : task.allocate();
  Tensor rows = task.input(0);
  const int axis = rows.ndim() - 1;
  const int64_t share = kFoldPacks * pack_length(rows.itemsize());
  const bool is_long = rows.dim(axis) > kMaxSoftmaxThreads * share;
  SoftmaxArgs args{
      .lines = lines_of(rows, axis),
      .results = results.data,
      .lane_bits = row_lane_bits(rows, axis, is_long ? kFoldThreads : kMaxSoftmaxThreads)};
  const Tensor measured = is_long ? measure_rows(rows, uint64) : Tensor();
  args.measured = measured.as<Exponentials>();
  args.pieces = divider_by(ceil_div(args.lines.length, share << args.lane_bits));
  const int threads = std::max(1 << args.lane_bits, kFoldThreads);
  const int64_t blocks =
      ceil_div(args.lines.count * args.pieces.divisor, threads >> args.lane_bits);
  launch(kernel("reduce/softmax.cuh", "softmax_rows", rows.dtype),
         {.grid = blocks, .block = threads, .overlaps = true}, args);
}

const RegisterKernel kReduce(op::kReduce, DeviceType::gpu, reduce_kernel);
const RegisterKernel kArgReduce(op::kArgReduce, DeviceType::gpu, arg_reduce_kernel);
const RegisterKernel kLogSumExp(op::kLogSumExp, DeviceType::gpu, logsumexp_kernel);
const RegisterKernel kSoftmax(op::kSoftmax, DeviceType::gpu, softmax_kernel);

}  // namespace
}  // namespace brazen::cuda
