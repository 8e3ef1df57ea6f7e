#include "cuda/fast/rows.h"

#include <algorithm>
#include <bit>

#include "core/integers.h"
#include "cuda/tensors.h"

namespace brazen::cuda {

Tensor with_dense_rows(const Tensor& tensor) {
  return has_aligned_rows(tensor, 1) ? tensor : row_major(tensor);
}

DenseRows rows_of(Tensor& tensor) {
  DenseRows rows = {};
  Strides strides = dims(tensor.strides, 0, -1);
  if (!has_aligned_rows(tensor, 1) ||
      !make_walk(dims(tensor.shape, 0, -1), {&strides, 1}, rows.walk, {&rows.steps, 1})) {
    tensor = row_major(tensor);
    return rows_of(tensor);
  }
  rows.data = tensor.data;
  return rows;
}

RowIntegers integers_of(Tensor& tensor) {
  if (!tensor.buffer) return {.value = integer_at(tensor, 0)};
  if (tensor.ndim() > 1) tensor = row_major(tensor);
  const int64_t stride = tensor.size() > 1 ? tensor.stride(-1) : 0;
  return {tensor.data, 0, stride, static_cast<int>(tensor.itemsize()), !is_unsigned(tensor.dtype)};
}

Launch launch_for_rows(int64_t rows, int64_t packs, int64_t packs_each) {
  constexpr int64_t kBlockThreads = 128;
  const bool is_small = rows * packs <= int64_t{gpu().processors} * kMaxRowThreads;
  const int64_t wanted = is_small ? packs : ceil_div(packs, packs_each);
  if (wanted > kWarp) {
    return {rows, std::min<int64_t>(round_up(wanted, kWarp), kMaxRowThreads)};
  }
  const auto team = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(wanted)));
  return {ceil_div(rows, kBlockThreads / team), {team, kBlockThreads / team}};
}

Tensor empty_by_position(const Shape& shape, Dtype dtype) {
  Tensor tensor = empty({shape[0], shape[2], shape[1], shape[3]}, dtype);
  std::swap(tensor.shape[1], tensor.shape[2]);
  std::swap(tensor.strides[1], tensor.strides[2]);
  return tensor;
}

}  // namespace brazen::cuda
