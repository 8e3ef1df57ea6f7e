#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/ops/fast.h"
#include "cuda/fast/rows.h"
#include "cuda/tensors.h"

namespace brazen::cuda {
namespace {

/// Below this, a thread for each pair finishes sooner.
constexpr int64_t kPackedElements = int64_t{1} << 16;
/// Enough heads for a thread's angles to cost less than its loads, even where doubles are slow.
constexpr int64_t kMaxHeadsEach = 8;

/// The tensor as (batch, head, position, feature), with dense features.
Tensor with_one_head_axis(const Tensor& tensor) {
  Tensor x = with_dense_rows(tensor);
  if (x.ndim() == 4) return x;
  const Shape shape{x.dim(0), product(dims(x.shape, 1, -2)), x.dim(-2), x.dim(-1)};
  const std::optional<Strides> strides = reshape_strides(x.shape, x.strides, shape);
  return strides ? x.view(shape, *strides) : row_major(x).view(shape, row_major_strides(shape));
}

/// Keeps the order of a transposed projection, so that transposing back is free.
HeadStrides allocate_like(Task& task, const Tensor& x) {
  if (task.output().ndim() == 4 && x.dim(2) > 1 && x.stride(1) < x.stride(2)) {
    task.alias(empty_by_position(x.shape, x.dtype));
    return head_strides(task.output());
  }
  task.allocate();
  return {x.dim(1) * x.dim(2) * x.dim(3), x.dim(2) * x.dim(3), x.dim(3)};
}

void rope_kernel(Task& task) {
  const auto params = task.params<op::RopeParams>();
  const Tensor x = with_one_head_axis(task.input(0));
  const int64_t heads = x.dim(1), pairs = params.dims / 2;
  if (pairs < 1 || params.dims > x.dim(3)) fail("rope", "Cannot turn ", params.dims, " features.");
  Tensor offsets = task.input_or_scalar(1);
  const bool has_periods = task.input_count() > 2;
  const Tensor periods = has_periods ? row_major(task.input(2)) : Tensor{};
  const HeadStrides out_strides = allocate_like(task, x);

  const int64_t pack = kPackBytes / x.itemsize();
  const bool in_packs = x.size() >= kPackedElements && pairs % pack == 0 && x.dim(3) % pack == 0 &&
                        has_aligned_rows(x, kPackBytes);
  const int64_t width = in_packs ? pack : 1, parts = ceil_div(x.dim(3), 2 * width);
  const int64_t threads_a_head = x.dim(0) * x.dim(2) * parts;
  const int64_t heads_each = std::clamp<int64_t>(
      threads_a_head * heads / (int64_t{gpu().processors} * 4 * kRopeThreads), 1, kMaxHeadsEach);
  const int64_t head_runs = ceil_div(heads, heads_each);
  const RopeArgs args{
      .x = x.data,
      .out = task.output().data,
      .periods = periods.as<float>(),
      .x_strides = head_strides(x),
      .out_strides = out_strides,
      .offsets = integers_of(offsets),
      .rate = params.scale / (2 * std::numbers::pi),
      .ratio = has_periods ? 1 : std::pow(params.base, -1 / static_cast<double>(pairs)),
      .threads = threads_a_head * head_runs,
      .heads = heads,
      .heads_each = heads_each,
      .pairs = pairs,
      .width = x.dim(3),
      .parts = divider_by(parts),
      .positions = divider_by(x.dim(2)),
      .head_runs = divider_by(head_runs),
      .traditional = params.traditional != 0};
  launch(kernel("fast/rope.cuh", "rope", x.dtype, width),
         {ceil_div(args.threads, kRopeThreads), kRopeThreads, 0, true}, args);
}

const RegisterKernel kRope(op::kRope, DeviceType::gpu, rope_kernel);

}  // namespace
}  // namespace brazen::cuda
