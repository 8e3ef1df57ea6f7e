// Kernels that only make views and copies, and so serve every device. A view of a host scalar stays
// one, which kernels can take by value.

#include <algorithm>

#include "core/ops/graph.h"
#include "core/ops/shape.h"
#include "core/runtime/backend.h"

namespace brazen {
namespace {

/// Builders make only consistent ops, but an imported function is read from a file.
void expect(bool consistent, std::string_view op) {
  if (!consistent) fail(op, "The op's parameters do not fit its input and output.");
}

void alias_checked(Task& task, std::string_view op, const Tensor& source) {
  expect(source.shape == task.output().shape && source.dtype == task.output().dtype, op);
  task.alias(source);
}

/// The input itself if it is row-major, and otherwise a row-major copy.
Tensor packed_input(Task& task) {
  const Tensor& in = task.input_or_scalar(0);
  if (in.is_row_major()) return in;
  Tensor copy{in.dtype, in.shape, row_major_strides(in.shape), nullptr,
              task.backend().allocate(in.nbytes())};
  copy.data = copy.buffer.data();
  task.backend().copy(in, copy);
  return copy;
}

/// The part of `whole` that a Slice's or SliceUpdate's parameters pick.
Tensor slice_of(const Tensor& whole, const Params& params, const Shape& shape) {
  expect(shape.size() == whole.shape.size() && params.words.size() == 2 * shape.size(), "slice");
  Strides strides = whole.strides;
  int64_t offset = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const int64_t start = params.words[2 * axis];
    const int64_t step = params.words[2 * axis + 1];
    const __int128_t last = start + static_cast<__int128_t>(step) * (shape[axis] - 1);
    expect(start >= 0 && start < whole.shape[axis] && last >= 0 && last < whole.shape[axis],
           "slice");
    offset += start * strides[axis];
    if (shape[axis] > 1) strides[axis] *= step;
  }
  return whole.view(shape, strides, offset);
}

void identity_kernel(Task& task) { alias_checked(task, "identity", task.input_or_scalar(0)); }

void projection_kernel(Task& task) {
  alias_checked(task, "projection", task.projected(task.params<op::ProjectionParams>().index));
}

void reshape_kernel(Task& task) {
  const Tensor& in = task.input_or_scalar(0);
  const Shape& shape = task.output().shape;
  expect(in.size() == product(shape) && in.dtype == task.output().dtype, "reshape");
  if (auto strides = reshape_strides(in.shape, in.strides, shape)) {
    return task.alias(in.view(shape, std::move(*strides)));
  }
  task.backend().copy(in, task.allocate().view(in.shape, row_major_strides(in.shape)));
}

void transpose_kernel(Task& task) {
  const Tensor& in = task.input_or_scalar(0);
  const Axes order(task.params().words.begin(), task.params().words.end());
  uint64_t seen = 0;
  for (const int axis : order) seen |= axis >= 0 && axis < in.ndim() ? uint64_t{1} << axis : 0;
  expect(order.size() == in.shape.size() && std::popcount(seen) == in.ndim(), "transpose");
  alias_checked(task, "transpose", in.permuted(order));
}

void broadcast_kernel(Task& task) {
  expect(broadcasts_to(task.input_or_scalar(0).shape, task.output().shape), "broadcast_to");
  alias_checked(task, "broadcast_to", task.input_or_scalar(0).broadcast_to(task.output().shape));
}

void slice_kernel(Task& task) {
  alias_checked(task, "slice",
                slice_of(task.input_or_scalar(0), task.params(), task.output().shape));
}

void slice_update_kernel(Task& task) {
  const Tensor& in = task.input_or_scalar(0);
  const Tensor& update = task.input_or_scalar(1);
  expect(in.shape == task.output().shape && in.dtype == task.output().dtype &&
             in.dtype == update.dtype,
         "slice_update");
  if (update.size() == 0) return task.alias(in);
  const Tensor& out = task.donate_or_copy(0);
  task.backend().copy(update, slice_of(out, task.params(), update.shape));
}

void as_strided_kernel(Task& task) {
  const Shape& shape = task.output().shape;
  const Strides strides = task.params().list_after<op::AsStridedParams>();
  const int64_t offset = task.params<op::AsStridedParams>().offset;
  expect(stays_inside(shape, strides, offset, task.input_or_scalar(0).size()), "as_strided");
  alias_checked(task, "as_strided", packed_input(task).view(shape, strides, offset));
}

void view_kernel(Task& task) {
  const Tensor& out = task.output();
  Tensor source = task.input_or_scalar(0);
  expect(source.nbytes() == out.nbytes(), "view");
  if (source.shape != out.shape) {
    source = packed_input(task);
    source.strides = row_major_strides(out.shape);
  }
  if (reinterpret_cast<uintptr_t>(source.data) % out.itemsize() != 0) {
    Tensor bytes = task.allocate().view(task.input_or_scalar(0).shape,
                                        row_major_strides(task.input_or_scalar(0).shape));
    bytes.dtype = source.dtype;
    return task.backend().copy(task.input_or_scalar(0), bytes);
  }
  source.shape = out.shape;
  source.dtype = out.dtype;
  task.alias(source);
}

void contiguous_kernel(Task& task) {
  const Tensor& in = task.input_or_scalar(0);
  expect(in.shape == task.output().shape && in.dtype == task.output().dtype, "contiguous");
  Tensor reversed = in;
  std::ranges::reverse(reversed.shape);
  std::ranges::reverse(reversed.strides);
  const bool dense =
      in.is_row_major() ||
      (task.params<op::ContiguousParams>().allow_col_major != 0 && reversed.is_row_major());
  // Callers also use this op to let go of the rest of a buffer that they hold a slice of.
  constexpr int64_t kSlackBytes = 16384;
  if (dense && (!in.buffer || in.buffer.bytes() <= in.nbytes() + kSlackBytes))
    return task.alias(in);
  task.backend().copy(in, task.allocate());
}

void concatenate_kernel(Task& task) {
  const Tensor& out = task.allocate();
  const int axis =
      normalize_axis("concatenate", task.params<op::ConcatenateParams>().axis, out.ndim());
  int64_t filled = 0;
  for (int i = 0; i < task.input_count(); ++i) {
    const Tensor& in = task.input_or_scalar(i);
    expect(in.ndim() == out.ndim() && in.dtype == out.dtype, "concatenate");
    Shape part = out.shape;
    part[axis] = std::min(in.shape[axis], out.shape[axis] - filled);
    expect(in.shape == part, "concatenate");
    task.backend().copy(in, out.view(part, out.strides, filled * out.strides[axis]));
    filled += part[axis];
  }
  expect(filled == out.shape[axis], "concatenate");
}

const RegisterKernel kKernels[] = {
    {op::kIdentity, identity_kernel},
    {op::kStopGradient, identity_kernel},
    {op::kProjection, projection_kernel},
    {op::kReshape, reshape_kernel},
    {op::kTranspose, transpose_kernel},
    {op::kBroadcast, broadcast_kernel},
    {op::kSlice, slice_kernel},
    {op::kSliceUpdate, slice_update_kernel},
    {op::kAsStrided, as_strided_kernel},
    {op::kView, view_kernel},
    {op::kContiguous, contiguous_kernel},
    {op::kTransfer, identity_kernel},
    {op::kConcatenate, concatenate_kernel},
};

}  // namespace
}  // namespace brazen
