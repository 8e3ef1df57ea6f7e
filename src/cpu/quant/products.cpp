#include "cpu/quant/products.h"

#include <vector>

#include "core/error.h"
#include "cpu/convert.h"
#include "cpu/quant/dispatch.h"
#include "quant/inputs.h"

namespace brazen::cpu {
namespace {

/// The matrices, of x and of the weights, whose product is one matrix of the output.
struct Pairing {
  int64_t x, w, out;
};
using Pairings = SmallVector<Pairing, 8>;

/// Multiplies each pair, with all the rows that meet one matrix of weights as one product.
void multiply_pairs(const Tensor& input, std::span<const Target> targets,
                    op::QuantizedMatmulParams params, Pairings& pairs) {
  const bool transpose = params.transpose != 0;
  if ((transpose ? targets[0].w.columns() : targets[0].w.rows()) == 0) {
    for (const Target& target : targets) fill_zeros(target.out);
    return;
  }
  const auto by_weights = [](const Pairing& a, const Pairing& b) { return a.w < b.w; };
  if (!std::ranges::is_sorted(pairs, by_weights)) std::ranges::stable_sort(pairs, by_weights);

  // The rows of x in the order of the pairs, and then those of each target.
  const Stack x(input);
  const int64_t rows = x.rows(), tokens = std::ssize(pairs) * rows;
  std::vector<std::byte*> starts;
  starts.reserve((1 + targets.size()) * tokens);
  for (const Pairing& pair : pairs) {
    std::byte* const start = x.start_of(pair.x);
    for (int64_t row = 0; row < rows; ++row) starts.push_back(start + row * x.row_stride());
  }
  for (const auto& [w, out] : targets) {
    const int64_t row_bytes = (transpose ? w.rows() : w.columns()) * out.itemsize();
    for (const Pairing& pair : pairs) {
      for (int64_t row = 0; row < rows; ++row)
        starts.push_back(out.data + (pair.out * rows + row) * row_bytes);
    }
  }

  // Products of the same tokens follow each other, so that those are packed once.
  SmallVector<PackedProduct, 16> products;
  for (auto first = pairs.begin(), last = first; first != pairs.end(); first = last) {
    last = std::upper_bound(first, pairs.end(), *first, by_weights);
    std::byte* const* own = starts.data() + (first - pairs.begin()) * rows;
    const FloatRows met{own, (last - first) * rows, input.dtype};
    for (const auto& [w, out] : targets) {
      own += tokens;
      products.push_back({w.matrix(first->w), met, {{own, met.count, out.dtype}}});
    }
  }
  multiply_packed(products, transpose, params.int8_activations != 0 && is_half(input.dtype));
}

/// Strides that count through an array of this shape in row-major order as it is broadcast.
Strides counting_strides(const Shape& shape, const Shape& batch) {
  return broadcast_strides(shape, row_major_strides(shape), batch);
}

/// Pairs up the positions in two arrays as they broadcast to the output's leading axes.
Pairings broadcast_pairs(const Tensor& out, const Shape& left, const Shape& right) {
  const Shape batch = quant::batch_of(out);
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

/// Replaces one side of each pair by the index that is at that position.
void look_up(Pairings& pairs, int64_t Pairing::* side, const Tensor& indices, int64_t count,
             const char* name) {
  const Tensor wide = converted(indices, int64);
  for (Pairing& pair : pairs) {
    const int64_t index = wide.as<int64_t>()[pair.*side];
    if (index < 0 || index >= count) {
      fail<std::out_of_range>("gather_qmm", "Index ", index, " is out of range for the ", count,
                              " matrices of ", name, ".");
    }
    pair.*side = index;
  }
}

}  // namespace

void multiply(const Tensor& x, std::span<const Target> targets, op::QuantizedMatmulParams params) {
  Pairings pairs = broadcast_pairs(targets[0].out, quant::batch_of(x), targets[0].w.batch());
  multiply_pairs(x, targets, params, pairs);
}

void multiply_gathered(const Tensor& x, std::span<const Target> targets,
                       op::QuantizedMatmulParams params, const Tensor* lhs, const Tensor& rhs) {
  const Shape x_batch = quant::batch_of(x);
  Pairings pairs =
      broadcast_pairs(targets[0].out, lhs != nullptr ? lhs->shape : x_batch, rhs.shape);
  if (lhs != nullptr) look_up(pairs, &Pairing::x, *lhs, product(x_batch), "x");
  int64_t experts = INT64_MAX;
  for (const Target& target : targets) experts = std::min(experts, target.w.count());
  look_up(pairs, &Pairing::w, rhs, experts, "w");
  multiply_pairs(x, targets, params, pairs);
}

}  // namespace brazen::cpu
