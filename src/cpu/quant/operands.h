#pragma once

// Tensors as the matrices that the quantized kernels take.

#include <algorithm>
#include <memory>
#include <span>

#include "core/runtime/backend.h"
#include "cpu/copy.h"
#include "cpu/quant/quantized_kernels.h"

namespace brazen::cpu {

/// The axes before the last two.
inline std::span<const int64_t> leading(const Shape& lengths) {
  return {lengths.data(), lengths.size() - std::min<size_t>(2, lengths.size())};
}

/// A tensor as a stack of matrices with dense rows. One with a single axis is a single row.
class Stack {
 public:
  Stack() = default;
  explicit Stack(const Tensor& tensor) : tensor_(&tensor) {
    if (tensor.stride(-1) == 1 || tensor.dim(-1) <= 1) return;
    copy_ = std::make_unique<Tensor>(row_major(tensor));
    tensor_ = copy_.get();
  }

  Shape batch() const { return dims(tensor_->shape, 0, -2); }
  int64_t count() const { return product(leading(tensor_->shape)); }
  int64_t rows() const { return tensor_->ndim() > 1 ? tensor_->dim(-2) : 1; }
  int64_t row_stride() const {
    return tensor_->ndim() > 1 ? tensor_->stride(-2) * tensor_->itemsize() : 0;
  }
  std::byte* start_of(int64_t matrix) const {
    return tensor_->data + offset_of(matrix, leading(tensor_->shape), leading(tensor_->strides)) *
                               tensor_->itemsize();
  }
  /// Whether each matrix's rows go on into the next one's, as those of no tensor do.
  bool is_row_major() const { return tensor_ == nullptr || tensor_->is_row_major(); }
  /// Null if there is no tensor.
  ByteRows matrix(int64_t index) const {
    return tensor_ == nullptr ? ByteRows{} : ByteRows{start_of(index), row_stride()};
  }

 private:
  const Tensor* tensor_ = nullptr;
  std::unique_ptr<Tensor> copy_;
};

class Weights {
 public:
  /// `inputs` numbers the packed array, and then those of the scales and biases that the format
  /// has.
  Weights(const quant::Format& format, const Task& task, std::span<const int> inputs)
      : format_(format) {
    columns_ = format_.unpacked_length(task.input(inputs[0]).dim(-1));
    codes_ = Stack(task.input(inputs[0]));
    if (format_.has_scales()) {
      scales_ = Stack(task.input(inputs[1]));
      scale_dtype_ = task.input(inputs[1]).dtype;
    }
    if (format_.has_biases()) biases_ = Stack(task.input(inputs[2]));
    if (codes_.is_row_major() && scales_.is_row_major() && biases_.is_row_major())
      adjoining_ = count();
  }

  int64_t count() const { return codes_.count(); }
  Shape batch() const { return codes_.batch(); }
  int64_t rows() const { return codes_.rows(); }
  int64_t columns() const { return columns_; }
  PackedMatrix matrix(int64_t index) const {
    return {&format_,
            rows(),
            columns_,
            codes_.matrix(index),
            scales_.matrix(index),
            biases_.matrix(index),
            scale_dtype_,
            std::max<int64_t>(0, adjoining_ - 1 - index) * rows()};
  }

 private:
  const quant::Format& format_;
  int64_t columns_ = 0;
  int64_t adjoining_ = 0;  ///< The number of matrices, if they lie one after another.
  Stack codes_, scales_, biases_;
  Dtype scale_dtype_ = uint8;
};

}  // namespace brazen::cpu
