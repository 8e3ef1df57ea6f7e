// A launch reduces one axis, after neighbours have been merged.

#include "cuda/reduce/reduce.h"

#include <algorithm>
#include <cmath>

#include "core/ops/arrangement.h"
#include "cuda/device/allocator.h"
#include "cuda/tensors.h"

namespace brazen::cuda {
namespace {

using op::Arrangement;
using op::Combine;

/// Blocks for each multiprocessor: enough to keep memory busy, and so many that the last ones to
/// run leave little of the chip idle.
constexpr int64_t kBusyBlocks = 4, kEvenBlocks = 32;
/// Steps of a block that make the cost of merging splits small.
constexpr int64_t kLongSplit = 16;
/// The fewest threads across a tile of columns, as exponents: a cache line of packs, or a warp.
constexpr int kPackedTileBits = 3, kPlainTileBits = 5;

constexpr ThreadTile kFewElements{1, 4}, kManyElements{1, 16};
constexpr int kPacks = 4;
/// With many elements each, too few threads would tile a row this short to fill a sector.
constexpr int64_t kShortRow = 32;
/// From this length on, unaligned rows of narrow elements are read faster in packs all the same.
constexpr int64_t kLongRow = 4096;

/// How a launch shares out the work.
struct Plan {
  ThreadTile tile;
  Launch launch;  ///< With no splits yet.
  int64_t step;   ///< How far along the lines a block goes in one step.
  int64_t width;  ///< The results of a block whose lines are split.
};

Plan plan_rows(const Lines& lines, const Tensor& values, int axis, bool allows_packs) {
  const ThreadTile tile = reduction_tile(values, axis, allows_packs);
  const int64_t threads = std::min<int64_t>(
      int64_t{1} << bits_for(ceil_div(lines.length, tile.count())), kReduceThreads);
  return {tile, row_launch(lines.count, threads, kReduceThreads), tile.count() * threads, 1};
}

/// Threads lie across the columns, unless they are needed along them to fill the chip, or would
/// spread over several long matrices.
Plan plan_columns(ReduceArgs& args, const Tensor& values, bool allows_packs) {
  const int pack = pack_length(values.itemsize());
  const ThreadTile tile = allows_packs && values.dim(-1) % pack == 0 && suits_packs(values)
                              ? ThreadTile{pack, kPacks}
                              : kManyElements;
  args.column_stride = values.stride(-1);
  args.row_packs = divider_by(values.dim(-1) / tile.pack);
  const int row_bits = bits_for(args.row_packs.divisor);
  const int narrowest = std::min(tile.pack > 1 ? kPackedTileBits : kPlainTileBits, row_bits);
  for (int bits = bits_for(kReduceThreads);; --bits) {
    const int64_t blocks = ceil_div(args.lines.count * args.row_packs.divisor, 1 << bits);
    const Plan plan{tile,
                    {blocks, kReduceThreads, 0, true},
                    (kReduceThreads >> bits) * tile.packs,
                    tile.pack << bits};
    const bool can_split = bits <= bits_for(kWarp);
    const bool is_enough = blocks >= (can_split ? 1 : kEvenBlocks) * gpu().processors / 2;
    args.lane_bits = bits;
    if (bits == narrowest || plan.step >= args.lines.length || (is_enough && bits <= row_bits))
      return plan;
  }
}

/// Into how many parts to split lines that would take each of `blocks` blocks this many steps.
int64_t split_count(int64_t blocks, int64_t steps) {
  if (blocks > kMaxSplitTiles) return 1;
  const int64_t busy = std::min(steps, kBusyBlocks * gpu().processors / blocks);
  const int64_t even = std::min(steps / kLongSplit, kEvenBlocks * gpu().processors / blocks);
  return std::max({busy, even, int64_t{1}});
}

/// `wanted` if a reduction of `dtype` can store that, and otherwise the widened type.
Dtype stored_dtype(Dtype dtype, Dtype wanted) {
  if (wanted == dtype || size_of(dtype) >= 4) return dtype;
  if (is_half(dtype)) return float32;
  return wanted == uint32 ? uint32 : int32;
}

void deliver(Task& task, const Arrangement& arranged, const Tensor& results) {
  task.alias(
      converted(results.view(task.output().shape, arranged.result_strides), task.output().dtype));
}

/// A float32 sum has room for any number of float16 values.
bool may_overflow(Combine combine, Dtype dtype) {
  return combine == Combine::mean && is_floating(dtype) && dtype != float16;
}

void reduce_kernel(Task& task) { reduce(task, task.input(0)); }

void arg_reduce_kernel(Task& task) {
  const Arrangement arranged(task.input(0), task.params());
  if (arranged.reduced.empty()) return fill_with_zeros(task.allocate());
  const bool is_max = task.params<op::ReduceParams>().combine == Combine::max;
  const std::string reducer = instance_of("ArgExtreme", arranged.values.dtype, is_max);
  deliver(task, arranged, reduce_axis(reducer, arranged.values, arranged.reduced[0], uint32));
}

const RegisterKernel kReduce(op::kReduce, DeviceType::gpu, reduce_kernel);
const RegisterKernel kArgReduce(op::kArgReduce, DeviceType::gpu, arg_reduce_kernel);

}  // namespace

bool suits_packs(const Tensor& values) {
  for (int axis = 0; axis + 1 < values.ndim(); ++axis) {
    if (values.dim(axis) > 1 && values.stride(axis) % pack_length(values.itemsize()) != 0)
      return false;
  }
  return values.stride(-1) == 1;
}

ThreadTile row_tile(const Tensor& values, int axis, bool has_packs) {
  const int pack = pack_length(values.itemsize());
  if (has_packs && values.dim(axis) >= pack) return {pack, values.dim(axis) == pack ? 1 : kPacks};
  return values.dim(axis) <= kShortRow ? kFewElements : kManyElements;
}

ThreadTile reduction_tile(const Tensor& values, int axis, bool allows_packs) {
  const bool is_long =
      values.stride(axis) == 1 && values.itemsize() < 4 && values.dim(axis) >= kLongRow;
  return row_tile(values, axis,
                  allows_packs && (is_long || (axis + 1 == values.ndim() && suits_packs(values))));
}

std::string reducer_for(Combine combine, Dtype dtype, Dtype result) {
  if (may_overflow(combine, dtype)) return instance_of("Mean", dtype);
  return instance_of("Total", combiner(combine, dtype, size_of(result)));
}

Tensor reduce_axis(std::string_view reducer, Tensor values, int axis, Dtype dtype, double divisor,
                   const Producer* producer) {
  Shape shape = values.shape;
  shape[axis] = 1;
  Tensor results = empty(shape, dtype);
  if (results.size() == 0) return results;
  const bool has_columns = axis + 1 < values.ndim() && values.dim(-1) > 1;
  ReduceArgs args{.lines = lines_of(values, axis, values.ndim() - (has_columns ? 1 : 0)),
                  .results = results.data,
                  .divisor = divisor,
                  .narrows = dtype == values.dtype};
  const bool allows_packs =
      producer == nullptr ||
      (producer->has_packs && values.dim(-1) % pack_length(values.itemsize()) == 0);
  auto [tile, launch_shape, step, width] = has_columns
                                               ? plan_columns(args, values, allows_packs)
                                               : plan_rows(args.lines, values, axis, allows_packs);
  const int64_t blocks = launch_shape.grid.x;
  const int64_t steps = std::max<int64_t>(ceil_div(args.lines.length, step), 1);
  const int64_t split_steps =
      ceil_div(steps, width > kReduceThreads ? 1 : split_count(blocks, steps));
  const int64_t splits = ceil_div(steps, split_steps);
  args.split_length = split_steps * step;
  launch_shape.grid.y = splits;
  const Buffer partials =
      splits > 1 ? allocate(blocks * splits * width * kMaxStateBytes) : Buffer();
  if (partials) args.partials = partials.data();
  if (producer != nullptr) {
    producer->launch({reducer, has_columns, tile, launch_shape, args});
    return results;
  }
  launch(kernel("reduce/reduce.cuh", has_columns ? "reduce_columns" : "reduce_rows", reducer,
                tile.pack, tile.packs),
         launch_shape, args);
  return results;
}

void reduce(Task& task, const Tensor& input, const Producer* producer) {
  const Combine combine = task.params<op::ReduceParams>().combine;
  const Arrangement arranged(input, task.params());
  const bool is_exact = combine == Combine::max || combine == Combine::min;
  const bool is_mean = combine == Combine::mean;
  const bool can_overflow = may_overflow(combine, input.dtype);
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
    const std::string reducer =
        reducer_for(is_mean && !can_overflow ? Combine::sum : combine, values.dtype, dtype);
    values = reduce_axis(reducer, values, axis, dtype, is_last ? undivided : early,
                         std::exchange(producer, nullptr));
    undivided /= early;
  }
  deliver(task, arranged, values);
}

}  // namespace brazen::cuda
