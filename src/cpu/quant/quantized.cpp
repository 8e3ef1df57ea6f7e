// The kernels of the ops that read packed weights.

#include "core/ops/quantized.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <vector>

#include "core/runtime/backend.h"
#include "cpu/convert.h"
#include "cpu/copy.h"
#include "cpu/pool.h"
#include "cpu/quant/dispatch.h"
#include "quant/inputs.h"

namespace brazen::cpu {
namespace {

/// The axes before the last two.
std::span<const int64_t> leading(const Shape& lengths) {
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

/// The inputs from `first` on.
class Weights {
 public:
  Weights(const Task& task, int first) : format_(quant::format_of(task)) {
    columns_ = format_.unpacked_length(task.input(first).dim(-1));
    codes_ = Stack(task.input(first));
    if (format_.has_scales()) {
      scales_ = Stack(task.input(first + 1));
      scale_dtype_ = task.input(first + 1).dtype;
    }
    if (format_.has_biases()) biases_ = Stack(task.input(first + 2));
    if (codes_.is_row_major() && scales_.is_row_major() && biases_.is_row_major())
      adjoining_ = count();
  }

  int64_t count() const { return codes_.count(); }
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

/// Rows are decoded a vector's worth at a time, so tasks take a multiple of the widest.
int64_t rows_to_decode(int64_t columns) { return round_up(grain_for(columns), 16); }

void dequantize_kernel(Task& task) {
  const Weights w(task, 0);
  const int64_t rows = w.rows(), columns = w.columns();
  const Tensor& out = task.allocate();
  parallel_for(w.count() * rows, rows_to_decode(columns), [&](int64_t row, int64_t end) {
    while (row < end) {
      const int64_t count = std::min(end - row, rows - row % rows);
      dequantizer().decode(w.matrix(row / rows),
                           {nullptr, row % rows, count, 0, columns,
                            out.data + row * columns * out.itemsize(), columns, out.dtype, true});
      row += count;
    }
  });
}

void embedding_kernel(Task& task) {
  constexpr std::string_view kName = "quantized_embedding";
  const Weights w(task, 1);
  // An unsigned id that does not fit comes out negative.
  const Tensor ids = converted(task.input(0), int64);
  const int64_t columns = w.columns();
  const Tensor& out = task.allocate();
  const PackedMatrix table = w.matrix(0);
  const int64_t lowest = is_unsigned(task.input(0).dtype) ? 0 : -table.rows;
  const int64_t row_bytes = columns * out.itemsize();
  const Scratch<int64_t> rows(ids.size());
  for (int64_t i = 0; i < ids.size(); ++i) {
    const int64_t id = ids.as<int64_t>()[i];
    if (id < lowest || id >= table.rows) {
      fail<std::out_of_range>(kName, "Id ", id, " is out of range for the ", table.rows, " rows.");
    }
    rows[i] = id < 0 ? id + table.rows : id;
  }
  parallel_for(ids.size(), rows_to_decode(columns), [&](int64_t first, int64_t end) {
    dequantizer().decode(table, {rows.data(), first, end - first, 0, columns,
                                 out.data + first * row_bytes, columns, out.dtype, true});
  });
}

/// The matrices, of x and of the weights, whose product is one matrix of the output.
struct Pairing {
  int64_t x, w, out;
};
using Pairings = SmallVector<Pairing, 8>;

/// Multiplies each pair, with all the rows that meet one matrix of weights as one product.
void multiply_pairs(Task& task, const Weights& w, Pairings& pairs) {
  const auto params = task.params<op::QuantizedMatmulParams>();
  const bool transpose = params.transpose != 0;
  const Tensor& input = task.input(0);
  const Stack x(input);
  const int64_t inner = transpose ? w.columns() : w.rows();
  const int64_t outer = transpose ? w.rows() : w.columns();
  const int64_t rows = x.rows();
  const int64_t tokens = std::ssize(pairs) * rows;
  const Tensor& out = task.allocate();
  if (inner == 0) return fill_zeros(out);

  const auto by_weights = [](const Pairing& a, const Pairing& b) { return a.w < b.w; };
  if (!std::ranges::is_sorted(pairs, by_weights)) std::ranges::stable_sort(pairs, by_weights);
  std::vector<std::byte*> x_rows, out_rows;
  x_rows.reserve(tokens);
  out_rows.reserve(tokens);
  SmallVector<PackedProduct, 2> products;
  for (size_t i = 0; i < pairs.size(); ++i) {
    const Pairing& pair = pairs[i];
    if (i == 0 || pair.w != pairs[i - 1].w) {
      products.push_back({w.matrix(pair.w),
                          {x_rows.data() + x_rows.size(), 0, input.dtype},
                          {{out_rows.data() + out_rows.size(), 0, out.dtype}}});
    }
    std::byte* const start = x.start_of(pair.x);
    for (int64_t row = 0; row < rows; ++row) {
      x_rows.push_back(start + row * x.row_stride());
      out_rows.push_back(out.data + (pair.out * rows + row) * outer * out.itemsize());
    }
    products.back().x.count += rows;
    products.back().epilogue.out.count += rows;
  }
  multiply_packed(products, transpose, params.int8_activations != 0 && is_half(input.dtype));
}

/// Strides that count through an array of this shape in row-major order as it is broadcast.
Strides counting_strides(const Shape& shape, const Shape& batch) {
  return broadcast_strides(shape, row_major_strides(shape), batch);
}

/// Pairs up the positions in two arrays as they broadcast to the output's leading axes.
Pairings broadcast_pairs(const Task& task, const Shape& left, const Shape& right) {
  const Shape batch = quant::batch_of(task.output());
  const int64_t count = product(batch);
  if (count == 1) return {{0, 0, 0}};
  const Strides left_strides = counting_strides(left, batch);
  const Strides right_strides = counting_strides(right, batch);
  Odometer<2> position(batch, {left_strides.data(), right_strides.data()});
  Pairings pairs;
  pairs.reserve(count);
  for (int64_t i = 0; i < count; ++i, position.next())
    pairs.push_back({position.offset(0), position.offset(1), i});
  return pairs;
}

void matmul_kernel(Task& task) {
  const Weights w(task, 1);
  Pairings pairs =
      broadcast_pairs(task, quant::batch_of(task.input(0)), quant::batch_of(task.input(1)));
  multiply_pairs(task, w, pairs);
}

void gather_kernel(Task& task) {
  constexpr std::string_view kName = "gather_qmm";
  const Weights w(task, 3);
  const Tensor lhs = converted(task.input(1), int64);
  const Tensor rhs = converted(task.input(2), int64);
  const auto look_up = [&](const Tensor& indices, int64_t at, int64_t count, const char* name) {
    const int64_t index = indices.as<int64_t>()[at];
    if (index < 0 || index >= count) {
      fail<std::out_of_range>(kName, "Index ", index, " is out of range for the ", count,
                              " matrices of ", name, ".");
    }
    return index;
  };
  const int64_t x_count = product(leading(task.input(0).shape));
  Pairings pairs = broadcast_pairs(task, lhs.shape, rhs.shape);
  for (Pairing& pair : pairs) {
    pair.x = look_up(lhs, pair.x, x_count, "x");
    pair.w = look_up(rhs, pair.w, w.count(), "w");
  }
  multiply_pairs(task, w, pairs);
}

const RegisterKernel kDequantize(op::kDequantize, DeviceType::cpu, dequantize_kernel);
const RegisterKernel kEmbedding(op::kQuantizedEmbedding, DeviceType::cpu, embedding_kernel);
const RegisterKernel kMatmul(op::kQuantizedMatmul, DeviceType::cpu, matmul_kernel);
const RegisterKernel kGather(op::kGatherQMM, DeviceType::cpu, gather_kernel);

}  // namespace
}  // namespace brazen::cpu
