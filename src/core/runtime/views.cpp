// Kernels that only make views and copies, and so serve every device. A view of a host scalar stays
// one, which kernels can take by value.

#include "core/runtime/views.h"

#include <algorithm>

#include "core/ops/shape.h"
#include "core/runtime/backend.h"
#include "core/schedule/ops.h"

namespace brazen {
namespace {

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

void identity_kernel(Task& task) { task.alias(task.input_or_scalar(0)); }

void projection_kernel(Task& task) {
  task.alias(task.projected(task.params<op::ProjectionParams>().index));
}

template <const Op& kOp>
void view_or_copy_kernel(Task& task) {
  const Tensor& in = task.input_or_scalar(0);
  if (const auto view = view_of(in, kOp, task.params(), task.output().shape)) {
    return task.alias(*view);
  }
  task.backend().copy(in, task.allocate().view(in.shape, row_major_strides(in.shape)));
}

void broadcast_kernel(Task& task) {
  task.alias(task.input_or_scalar(0).broadcast_to(task.output().shape));
}

void slice_update_kernel(Task& task) {
  const Tensor& update = task.input_or_scalar(1);
  if (update.size() == 0) return task.alias(task.input_or_scalar(0));
  const Tensor& out = task.donate_or_copy(0);
  task.backend().copy(update, slice_of(out, task.params(), update.shape));
}

void as_strided_kernel(Task& task) {
  const Shape& shape = task.output().shape;
  const Strides strides = task.params().list_after<op::AsStridedParams>();
  const int64_t offset = task.params<op::AsStridedParams>().offset;
  task.alias(packed_input(task).view(shape, strides, offset));
}

void view_kernel(Task& task) {
  const Tensor& out = task.output();
  Tensor source = task.input_or_scalar(0);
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
  const int64_t axis = task.params<op::ConcatenateParams>().axis;
  int64_t filled = 0;
  for (int i = 0; i < task.input_count(); ++i) {
    const Tensor& in = task.input_or_scalar(i);
    task.backend().copy(in, out.view(in.shape, out.strides, filled * out.strides[axis]));
    filled += in.shape[axis];
  }
}

const RegisterKernel kKernels[] = {
    {op::kIdentity, identity_kernel},
    {op::kStopGradient, identity_kernel},
    {op::kProjection, projection_kernel},
    {op::kReshape, view_or_copy_kernel<op::kReshape>},
    {op::kTranspose, view_or_copy_kernel<op::kTranspose>},
    {op::kBroadcast, broadcast_kernel},
    {op::kSlice, view_or_copy_kernel<op::kSlice>},
    {op::kSliceUpdate, slice_update_kernel},
    {op::kAsStrided, as_strided_kernel},
    {op::kView, view_kernel},
    {op::kContiguous, contiguous_kernel},
    {op::kTransfer, identity_kernel},
    {op::kConcatenate, DeviceType::cpu, concatenate_kernel},
};

}  // namespace

Tensor slice_of(const Tensor& whole, const Params& params, const Shape& shape) {
  Strides strides = whole.strides;
  int64_t offset = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const int64_t start = params.words[2 * axis];
    const int64_t step = params.words[2 * axis + 1];
    offset += start * strides[axis];
    if (shape[axis] > 1) strides[axis] *= step;
  }
  return whole.view(shape, strides, offset);
}

std::optional<Tensor> view_of(const Tensor& tensor, const Op& op, const Params& params,
                              const Shape& shape) {
  if (&op == &op::kSlice) return slice_of(tensor, params, shape);
  if (&op == &op::kTranspose) return tensor.permuted({params.words.begin(), params.words.end()});
  std::optional<Strides> strides = reshape_strides(tensor.shape, tensor.strides, shape);
  return strides ? std::optional(tensor.view(shape, std::move(*strides))) : std::nullopt;
}

}  // namespace brazen
