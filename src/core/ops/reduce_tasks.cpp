#include "core/ops/reduce_tasks.h"

#include <algorithm>
#include <cstdlib>

#include "core/ops/sort.h"

namespace brazen::op {
namespace {

/// Axes by falling stride, with broadcast ones first.
Axes memory_order(const Tensor& tensor) {
  const auto rank = [&](int axis) {
    const int64_t stride = tensor.strides[axis];
    return std::pair(stride == 0 ? INT64_MIN : -std::abs(stride), axis);
  };
  Axes order;
  for (int axis = 0; axis < tensor.ndim(); ++axis) order.push_back(axis);
  std::ranges::sort(order, {}, rank);
  return order;
}

void check_fit(const Task& task, std::string_view op, bool reduces) {
  const Tensor& input = task.input(0);
  const Tensor& output = task.output();
  if (input.ndim() == 0 || (input.dtype != float32 && !is_half(input.dtype)) ||
      input.dtype != output.dtype ||
      input.size() != output.size() * (reduces ? input.dim(-1) : 1) || input.size() == 0) {
    fail(op, "The output does not fit an input of ", input.dtype, " and shape ", input.shape, ".");
  }
}

}  // namespace

Arrangement::Arrangement(const Task& task) {
  const Tensor& input = task.input(0);
  SmallVector<bool, 8> reduces(input.ndim(), false);
  for (const int64_t axis : task.params().list_after<ReduceParams>()) {
    reduces[axis] = true;
  }
  const Axes order = memory_order(input);
  values = input.view({}, {});
  for (const int axis : order) add_axis(input.shape[axis], input.strides[axis], reduces[axis]);

  Strides steps(input.ndim(), 0);
  int64_t step = 1;
  for (size_t i = order.size(); i-- > 0;) {
    if (reduces[order[i]]) continue;
    steps[order[i]] = step;
    step *= input.shape[order[i]];
  }
  for (int axis = 0; axis < input.ndim(); ++axis) {
    if (reduces[axis] && task.params<ReduceParams>().keepdims == 0) continue;
    result_strides.push_back(steps[axis]);
  }
}

void Arrangement::add_axis(int64_t length, int64_t stride, bool reduces) {
  if (length == 1) return;
  const bool last_reduces = !reduced.empty() && reduced.back() == values.ndim() - 1;
  if (values.ndim() > 0 && reduces == last_reduces && values.strides.back() == length * stride) {
    values.shape.back() *= length;
    values.strides.back() = stride;
    return;
  }
  if (reduces) reduced.push_back(values.ndim());
  values.shape.push_back(length);
  values.strides.push_back(stride);
}

Combine checked_reduction(const Task& task) {
  const Combine combine = task.params<ReduceParams>().combine;
  if (combine != Combine::mean && (combine < Combine::sum || combine > Combine::min)) {
    fail("reduce", "There is no reduction number ", static_cast<int64_t>(combine), ".");
  }
  if (combine == Combine::mean && !is_inexact(task.input(0).dtype)) {
    fail("mean", "Cannot be applied to ", task.input(0).dtype, ".");
  }
  return combine;
}

void check_arg_reduction(const Task& task, const Arrangement& arranged) {
  if (arranged.reduced.size() > 1 || arranged.values.size() == 0) {
    fail(task.params<ReduceParams>().combine == Combine::max ? "argmax" : "argmin",
         "Needs one axis that is not empty.");
  }
}

int checked_scan_axis(const Task& task) {
  const auto params = task.params<ScanParams>();
  const Tensor& input = task.input(0);
  if (params.combine < Combine::sum || params.combine > Combine::logsumexp ||
      (params.combine == Combine::logsumexp && !is_inexact(input.dtype)) ||
      input.dtype != task.output().dtype || input.shape != task.output().shape) {
    fail("scan", "The parameters do not fit an input of ", input.dtype, ".");
  }
  return normalize_axis("scan", params.axis, input.ndim());
}

void check_softmax(const Task& task) { check_fit(task, "softmax", false); }
void check_logsumexp(const Task& task) { check_fit(task, "logsumexp", true); }

int checked_sort_axis(const Task& task) {
  const auto [given_axis, kth] = task.params<ArgSortParams>();
  const Tensor &in = task.input(0), &out = task.output();
  const int axis = normalize_axis("argsort", given_axis, in.ndim());
  if (out.shape != in.shape || out.dtype != uint32 || kth < kWholeOrder || kth >= in.dim(axis) ||
      in.dim(axis) > UINT32_MAX) {
    fail("argsort", "Cannot order axis ", axis, " of shape ", in.shape, " at position ", kth, ".");
  }
  return axis;
}

void check_search(const Task& task) {
  const Tensor &sequences = task.input(0), &values = task.input(1), &out = task.output();
  if (sequences.ndim() == 0 || sequences.dtype != values.dtype || out.shape != values.shape ||
      out.dtype != uint32 ||
      dims(sequences.shape, 0, -1) != dims(values.shape, 0, sequences.ndim() - 1)) {
    fail("searchsorted", "Cannot search shape ", sequences.shape, " for shape ", values.shape, ".");
  }
}

void check_mask_ranks(const Task& task) {
  const Tensor &mask = task.input(0), &out = task.output();
  if (mask.dtype != bool_ || mask.ndim() == 0 || mask.shape != out.shape ||
      (out.dtype != int32 && out.dtype != int64)) {
    fail("masked_scatter", "Cannot rank a ", mask.dtype, " mask of shape ", mask.shape, ".");
  }
}

}  // namespace brazen::op
