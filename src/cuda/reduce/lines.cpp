#include "cuda/reduce/lines.h"

#include <algorithm>

#include "cuda/tensors.h"

namespace brazen::cuda {

Lines lines_of(Tensor& tensor, int axis, int end) {
  Shape shape = dims(tensor.shape, 0, end);
  shape[axis] = 1;
  Strides strides = dims(tensor.strides, 0, end);
  Lines lines{tensor.data, product(shape), tensor.dim(axis), tensor.stride(axis)};
  if (make_walk(shape, {&strides, 1}, lines.starts, {&lines.steps, 1})) return lines;
  tensor = row_major(tensor);
  return lines_of(tensor, axis, end);
}

const Tensor& aligned_output(Task& task) {
  const bool is_aligned = reinterpret_cast<intptr_t>(task.input(0).data) % kPackBytes == 0;
  return is_aligned && task.donate(0) ? task.output() : task.allocate();
}

std::string combiner(op::Combine combine, Dtype dtype, int64_t result_bytes) {
  constexpr std::string_view kNames[] = {"Sum", "Product", "Max", "Min", "LogAddExp", "Sum"};
  const bool wraps =
      combine <= op::Combine::prod && is_integer(dtype) && result_bytes <= size_of(dtype);
  return instance_of(kNames[static_cast<int>(combine)], wraps ? word_of(dtype) : dtype);
}

Launch row_launch(int64_t rows, int64_t row_threads, int64_t block_threads) {
  const int64_t block_rows = std::max<int64_t>(block_threads / row_threads, 1);
  return {ceil_div(rows, block_rows), {row_threads, block_rows}, 0, true};
}

}  // namespace brazen::cuda
