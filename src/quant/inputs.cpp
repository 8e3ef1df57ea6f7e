#include "quant/inputs.h"

#include <algorithm>

#include "core/error.h"

namespace brazen::quant {
namespace {

bool is_float(Dtype dtype) { return dtype == float32 || is_half(dtype); }

bool are_scales(const Format& format, const Tensor& scales, const Tensor& w) {
  return (format.has_biases() ? is_float(scales.dtype) : scales.dtype == uint8) &&
         scales.ndim() == w.ndim() && scales.dim(-1) * format.block_length() == w.dim(-1) &&
         std::equal(w.shape.begin(), w.shape.end() - 1, scales.shape.begin());
}

}  // namespace

const Format& checked_weights(std::string_view op, const Task& task, int first, int64_t format_id) {
  const Format& format = format_with_id(op, format_id);
  const int arrays = 1 + int{format.has_scales()} + int{format.has_biases()};
  bool valid = task.input_count() == first + arrays;
  if (valid) {
    const Tensor& w = task.input(first);
    valid =
        w.ndim() > 0 && w.dtype == format.packed_dtype() && w.dim(-1) % format.block_length() == 0;
  }
  for (int i = 1; valid && i < arrays; ++i)
    valid = are_scales(format, task.input(first + i), task.input(first));
  if (!valid || (arrays == 3 && task.input(first + 1).dtype != task.input(first + 2).dtype)) {
    fail(op, "The weights are not laid out as mode '", format.mode, "' requires.");
  }
  return format;
}

void check_output(std::string_view op, const Task& task, bool fits) {
  const Tensor& out = task.output();
  if (!fits || !is_float(out.dtype))
    fail(op, "The inputs cannot give ", out.dtype, " of shape ", out.shape, ".");
}

void check_indices(std::string_view op, const Tensor& indices) {
  if (!is_integer(indices.dtype)) fail(op, "Indices must be integers, not ", indices.dtype, ".");
}

Shape batch_of(const Tensor& tensor) {
  return {tensor.shape.begin(), tensor.shape.end() - std::min(2, tensor.ndim())};
}

Shape checked_batch(std::string_view op, const Task& task, const Shape& left, const Shape& right) {
  Shape batch = batch_of(task.output());
  const Tensor& x = task.input(0);
  check_output(op, task,
               x.ndim() > 0 && is_float(x.dtype) && broadcasts_to(left, batch) &&
                   broadcasts_to(right, batch));
  return batch;
}

}  // namespace brazen::quant
