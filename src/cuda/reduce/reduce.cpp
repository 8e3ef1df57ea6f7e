// Reductions, softmax and logsumexp. A launch folds one axis, after neighbours have been merged.

#include <algorithm>
#include <cmath>

#include "core/ops/reduce_tasks.h"
#include "cuda/device/allocator.h"
#include "cuda/launch/launch.h"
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
/// The fewest threads across a tile of columns, as exponents: a cache line of packs, or a warp.
constexpr int kPackedTileBits = 3, kPlainTileBits = 5;

/// What a thread loads in one step. See kernels/reduce/packs.cuh.
struct Share {
  int pack, packs;
  int64_t count() const { return pack * packs; }
};
constexpr Share kFewElements{1, 4}, kManyElements{1, 16};
constexpr int kPacks = 4;
constexpr int kSoftmaxShare = 32;
/// With many elements each, too few threads would share a row this short to fill a sector.
constexpr int64_t kShortRow = 32;
/// From this length on, unaligned rows of narrow elements are read faster in packs all the same.
constexpr int64_t kLongRow = 4096;

/// Whether the last axis is dense, and the others step by whole packs. The address plays no part,
/// since the choice changes the order of sums.
bool suits_packs(const Tensor& values) {
  for (int axis = 0; axis + 1 < values.ndim(); ++axis) {
    if (values.dim(axis) > 1 && values.stride(axis) % pack_length(values.itemsize()) != 0)
      return false;
  }
  return values.stride(-1) == 1;
}

Share row_share(const Tensor& values, int axis, bool has_packs) {
  const int pack = pack_length(values.itemsize());
  if (has_packs && values.dim(axis) >= pack) return {pack, values.dim(axis) == pack ? 1 : kPacks};
  return values.dim(axis) <= kShortRow ? kFewElements : kManyElements;
}

/// How a launch shares out the work.
struct Plan {
  Share share;
  int64_t blocks;
  int64_t step;   ///< How far along the lines a block goes in one step.
  int64_t width;  ///< The results of a block whose lines are cut.
};

Plan plan_rows(FoldArgs& args, const Tensor& values, int axis) {
  const bool is_long =
      args.lines.stride == 1 && values.itemsize() < 4 && args.lines.length >= kLongRow;
  const Share share =
      row_share(values, axis, is_long || (axis + 1 == values.ndim() && suits_packs(values)));
  args.lane_bits =
      std::min(bits_for(ceil_div(args.lines.length, share.count())), bits_for(kFoldThreads));
  return {share, ceil_div(args.lines.count, kFoldThreads >> args.lane_bits),
          share.count() << args.lane_bits, 1};
}

/// Threads lie across the columns, unless they are needed along them to fill the chip, or would
/// spread over several long matrices.
Plan plan_columns(FoldArgs& args, const Tensor& values) {
  const int pack = pack_length(values.itemsize());
  const Share share =
      values.dim(-1) % pack == 0 && suits_packs(values) ? Share{pack, kPacks} : kManyElements;
  args.column_stride = values.stride(-1);
  args.row_packs = divider_by(values.dim(-1) / share.pack);
  const int row_bits = bits_for(args.row_packs.divisor);
  const int narrowest = std::min(share.pack > 1 ? kPackedTileBits : kPlainTileBits, row_bits);
  for (int bits = bits_for(kFoldThreads);; --bits) {
    const Plan plan{share, ceil_div(args.lines.count * args.row_packs.divisor, 1 << bits),
                    (kFoldThreads >> bits) * share.packs, share.pack << bits};
    const bool can_be_cut = bits <= bits_for(kWarp);
    const bool is_enough = plan.blocks >= (can_be_cut ? 1 : kEvenBlocks) * gpu().processors / 2;
    args.lane_bits = bits;
    if (bits == narrowest || plan.step >= args.lines.length || (is_enough && bits <= row_bits))
      return plan;
  }
}

/// Into how many pieces to cut lines that would take each of `blocks` blocks this many steps.
int64_t piece_count(int64_t blocks, int64_t steps) {
  if (blocks > kMaxSplitTiles) return 1;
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
  const auto [share, blocks, step, width] =
      has_columns ? plan_columns(args, values) : plan_rows(args, values, axis);
  const int64_t steps = std::max<int64_t>(ceil_div(args.lines.length, step), 1);
  const int64_t piece_steps =
      ceil_div(steps, width > kFoldThreads ? 1 : piece_count(blocks, steps));
  const int64_t pieces = ceil_div(steps, piece_steps);
  args.piece = piece_steps * step;
  const Buffer partials =
      pieces > 1 ? allocate(blocks * pieces * width * kMaxStateBytes) : Buffer();
  if (partials) args.partials = partials.data();
  launch(kernel("reduce/reduce.cuh", has_columns ? "fold_columns" : "fold_rows", fold, share.pack,
                share.packs),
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
  const bool is_mean = combine == Combine::mean;
  // A float32 sum has room for any number of float16 values.
  const bool can_overflow =
      is_mean && is_floating(arranged.values.dtype) && arranged.values.dtype != float16;
  const int64_t count = arranged.values.size() / task.output().size();
  double undivided = is_mean ? static_cast<double>(count) : 1;
  Tensor values = arranged.values;
  if (arranged.reduced.empty()) values = row_major(values);
  // The longest axis goes first, since it leaves the least.
  Axes axes = arranged.reduced;
  std::ranges::sort(axes, {}, [&](int axis) { return std::pair(-values.dim(axis), -axis); });
  for (const int axis : axes) {
    const bool is_last = axis == axes.back();
    const bool stays_wide = !is_last && !is_exact;
    const Dtype dtype = stored_dtype(values.dtype, stays_wide ? float32 : task.output().dtype);
    // Before the last axis, a power of two keeps a partial sum within range, and rounds nothing.
    const double early = can_overflow ? std::ldexp(1.0, bits_for(values.dim(axis))) : 1;
    const std::string fold =
        can_overflow ? instance_of("Mean", values.dtype)
                     : instance_of("Total", combiner(combine, values.dtype, size_of(dtype)));
    values = fold_axis(fold, values, axis, dtype, is_last ? undivided : early);
    undivided /= early;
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
  SoftmaxArgs args{.results = aligned_output(task).data};
  Tensor rows = task.input(0);
  args.lines = lines_of(rows, rows.ndim() - 1);
  const int64_t length = args.lines.length;
  Share share = row_share(rows, rows.ndim() - 1,
                          length % pack_length(rows.itemsize()) == 0 && suits_packs(rows));
  // A thread has registers for this many, and smaller blocks overlap better.
  if (length > kFoldThreads * kSoftmaxShare / 2 && length <= kMaxSoftmaxThreads * kSoftmaxShare)
    share.packs = kSoftmaxShare / share.pack;
  const bool is_long = length > kMaxSoftmaxThreads * share.count();
  args.lane_bits = bits_for(is_long ? kFoldThreads : ceil_div(length, share.count()));
  const Tensor measured = is_long ? measure_rows(rows, uint64) : Tensor();
  args.measured = measured.as<Exponentials>();
  args.pieces = divider_by(ceil_div(length, share.count() << args.lane_bits));
  const int threads = std::max(1 << args.lane_bits, kFoldThreads);
  const int64_t blocks =
      ceil_div(args.lines.count * args.pieces.divisor, threads >> args.lane_bits);
  launch(kernel("reduce/softmax.cuh", "softmax_rows", rows.dtype, share.pack, share.packs),
         {.grid = blocks, .block = threads, .overlaps = true}, args);
}

const RegisterKernel kReduce(op::kReduce, DeviceType::gpu, reduce_kernel);
const RegisterKernel kArgReduce(op::kArgReduce, DeviceType::gpu, arg_reduce_kernel);
const RegisterKernel kLogSumExp(op::kLogSumExp, DeviceType::gpu, logsumexp_kernel);
const RegisterKernel kSoftmax(op::kSoftmax, DeviceType::gpu, softmax_kernel);

}  // namespace
}  // namespace brazen::cuda
