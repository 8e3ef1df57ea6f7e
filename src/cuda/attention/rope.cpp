#include "cuda/attention/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "cuda/tensors.h"

namespace brazen::cuda {
namespace {

/// Below this, a thread for each pair finishes sooner.
constexpr int64_t kPackedElements = int64_t{1} << 16;
/// Enough heads for a thread's angles to cost less than its loads, even where doubles are slow.
constexpr int64_t kMaxHeadsEach = 8;

/// The tensor as (batch, head, position, feature), with dense features.
const Tensor& with_one_head_axis(const Tensor& tensor, Temporaries& temporaries) {
  const Tensor& x = has_aligned_rows(tensor, 1) ? tensor : temporaries.keep(row_major(tensor));
  if (x.ndim() == 4) return x;
  const Shape shape{x.dim(0), product(dims(x.shape, 1, -2)), x.dim(-2), x.dim(-1)};
  const std::optional<Strides> strides = reshape_strides(x.shape, x.strides, shape);
  return temporaries.keep(strides ? x.view(shape, *strides)
                                  : row_major(x).view(shape, row_major_strides(shape)));
}

void rope_kernel(Task& task) {
  const auto params = task.params<op::RopeParams>();
  Temporaries temporaries;
  const Tensor& x = with_one_head_axis(task.input(0), temporaries);
  const int64_t heads = x.dim(1), pairs = params.dims / 2;

  const int64_t pack = kPackBytes / x.itemsize();
  const bool in_packs = x.size() >= kPackedElements && pairs % pack == 0 && x.dim(3) % pack == 0 &&
                        has_aligned_rows(x, kPackBytes);
  const int64_t width = in_packs ? pack : 1, parts = ceil_div(x.dim(3), 2 * width);
  const int64_t threads_a_head = x.dim(0) * x.dim(2) * parts;
  const int64_t heads_each = heads_for_a_thread(threads_a_head * heads);
  const int64_t head_groups = ceil_div(heads, heads_each);
  const RopeArgs args{
      .x = head_tensor(x),
      .out = allocate_turned(task, 0, x),
      .angles = rope_angles(params, task.input_or_scalar(1),
                            task.input_count() > 2 ? &task.input(2) : nullptr, temporaries),
      .threads = threads_a_head * head_groups,
      .heads = heads,
      .heads_each = heads_each,
      .pairs = pairs,
      .width = x.dim(3),
      .parts = divider_by(parts),
      .positions = divider_by(x.dim(2)),
      .head_groups = divider_by(head_groups),
      .traditional = params.traditional != 0};
  launch(kernel("attention/rope.cuh", "rope", x.dtype, width),
         {ceil_div(args.threads, kRopeThreads), kRopeThreads, 0, true}, args);
}

const RegisterKernel kRope(op::kRope, DeviceType::gpu, rope_kernel);

}  // namespace

RopeAngles rope_angles(const op::RopeParams& params, const Tensor& offsets, const Tensor* periods,
                       Temporaries& temporaries) {
  if (periods != nullptr && !periods->is_row_major())
    periods = &temporaries.keep(row_major(*periods));
  return {.periods = periods != nullptr ? periods->as<float>() : nullptr,
          .offsets = integers_of(offsets, temporaries),
          .rate = params.scale / (2 * std::numbers::pi),
          .ratio = periods != nullptr
                       ? 1
                       : std::pow(params.base, -2 / static_cast<double>(params.dims))};
}

int64_t heads_for_a_thread(int64_t threads) {
  return std::clamp<int64_t>(threads / (int64_t{gpu().processors} * 4 * kRopeThreads), 1,
                             kMaxHeadsEach);
}

/// Keeps the order of a transposed projection, so that transposing back is free.
HeadTensor allocate_turned(Task& task, int output, const Tensor& x) {
  if (task.output(output).ndim() == 4 && x.dim(2) > 1 && x.stride(1) < x.stride(2)) {
    task.alias(empty_by_position(x.shape, x.dtype, x.dim(3)), output);
    return head_tensor(task.output(output));
  }
  return {task.allocate(output).data, x.dim(1) * x.dim(2) * x.dim(3), x.dim(2) * x.dim(3),
          x.dim(3)};
}

}  // namespace brazen::cuda
