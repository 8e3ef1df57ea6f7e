#include "cuda/quant/siblings.h"

#include "cuda/quant/gemv.h"

namespace brazen::cuda {
namespace {

bool are_alike(const QuantizedProduct& a, const QuantizedProduct& b, bool is_paired) {
  for (int i = 0; i < a.w.part_count; ++i) {
    const Tensor &first = a.w.parts[i], &second = b.w.parts[i];
    const bool has_dense_rows = second.dim(-2) == 1 || second.stride(-2) == second.dim(-1);
    // A pair's tiles have the same places in shared memory.
    const bool is_skewed = is_paired && (second.data - first.data) % kVectorBytes != 0;
    if (first.dtype != second.dtype || !has_dense_rows || is_skewed) return false;
  }
  return has_whole_vectors(a.w) == has_whole_vectors(b.w) && a.args.w_count == b.args.w_count &&
         std::ranges::equal(a.args.matrix_strides, b.args.matrix_strides);
}

}  // namespace

std::optional<QuantizedProduct> as_one_product(std::span<const QuantizedProduct> products,
                                               bool is_paired, int64_t unit) {
  QuantizedProduct joined = products[0];
  joined.args.n = 0;
  for (const QuantizedProduct& p : products) {
    if (products.size() > 1 && !are_alike(joined, p, is_paired)) return std::nullopt;
    joined.args.n += round_up(p.args.n, unit);
  }
  return joined;
}

std::vector<Buffer> bind_siblings(std::span<const QuantizedProduct> products, bool is_paired,
                                  int64_t block_rows, Packed& first,
                                  Sibling (&siblings)[kMaxSiblings]) {
  std::vector<Buffer> padded;
  int64_t first_block = 0;
  for (Sibling& sibling : siblings) sibling.first_block = INT32_MAX;
  for (size_t i = 0; i < products.size(); ++i) {
    Packed own = products[i].args.first.w;
    for (Buffer& copy : products[i].w.pad_to_vectors(own)) {
      if (copy) padded.push_back(std::move(copy));
    }
    if (i == 0) first = own;
    if (own.rows > 1) {  // Or else it has no strides.
      first.code_stride = own.code_stride;
      first.scale_stride = own.scale_stride;
      first.bias_stride = own.bias_stride;
    }
    siblings[i] = {{own.codes - first.codes, own.scales - first.scales, own.biases - first.biases},
                   is_paired && i > 0 ? INT32_MAX : static_cast<int>(first_block),
                   static_cast<int>(own.rows)};
    first_block += ceil_div(own.rows, block_rows);
  }
  return padded;
}

}  // namespace brazen::cuda
