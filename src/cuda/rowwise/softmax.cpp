#include <algorithm>

#include "core/ops/reduce.h"
#include "cuda/reduce/reduce.h"
#include "cuda/rowwise/rows.h"
#include "cuda/tensors.h"

namespace brazen::cuda {
namespace {

/// The elements that a thread has registers for.
constexpr int kMostHeld = 32;

/// Each row's logsumexp, or, in a dtype other than the rows' own, its `OnlineSoftmax`.
Tensor measure_rows(const Tensor& rows, Dtype dtype) {
  return reduce_axis(instance_of("LogSumExp", rows.dtype), rows, rows.ndim() - 1, dtype);
}

void logsumexp_kernel(Task& task) {
  const Shape& shape = task.output().shape;
  task.alias(
      measure_rows(task.input(0), task.output().dtype).view(shape, row_major_strides(shape)));
}

void softmax_kernel(Task& task) {
  SoftmaxArgs args{.out = aligned_output(task).data};
  Tensor rows = task.input(0);
  args.rows = lines_of(rows, rows.ndim() - 1);
  const int64_t length = args.rows.length;
  const ThreadTile tile = softmax_tile(rows);
  const bool is_long = length > kMaxSoftmaxThreads * tile.count();
  const int64_t threads = is_long ? kReduceThreads : 1 << bits_for(ceil_div(length, tile.count()));
  const Tensor measured = is_long ? measure_rows(rows, uint64) : Tensor();
  args.measured = measured.as<OnlineSoftmax>();
  args.splits = divider_by(ceil_div(length, tile.count() * threads));
  launch(kernel("rowwise/softmax.cuh", "softmax", rows.dtype, tile.pack, tile.packs),
         row_launch(args.rows.count * args.splits.divisor, threads, kReduceThreads), args);
}

const RegisterKernel kLogSumExp(op::kLogSumExp, DeviceType::gpu, logsumexp_kernel);
const RegisterKernel kSoftmax(op::kSoftmax, DeviceType::gpu, softmax_kernel);

}  // namespace

ThreadTile softmax_tile(const Tensor& rows) {
  const int64_t length = rows.dim(-1);
  ThreadTile tile = row_tile(rows, rows.ndim() - 1,
                             length % pack_length(rows.itemsize()) == 0 && suits_packs(rows));
  // Smaller blocks overlap better.
  if (length > kReduceThreads * kMostHeld / 2 && length <= kMaxSoftmaxThreads * kMostHeld)
    tile.packs = kMostHeld / tile.pack;
  return tile;
}

}  // namespace brazen::cuda
