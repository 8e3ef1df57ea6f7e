#include "core/ops/arrangement.h"

#include <algorithm>
#include <cstdlib>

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

}  // namespace

Arrangement::Arrangement(const Tensor& input, const Shape& axes, bool keepdims) {
  SmallVector<bool, 8> reduces(input.ndim(), false);
  for (const int64_t axis : axes) reduces[axis] = true;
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
    if (reduces[axis] && !keepdims) continue;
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

}  // namespace brazen::op
