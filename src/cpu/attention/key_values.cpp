#include "cpu/attention/key_values.h"

#include <algorithm>

#include "cpu/attention/attention_kernels.h"
#include "cpu/copy.h"

namespace brazen::cpu {

bool can_stream(std::optional<int64_t> format, int64_t width) {
  if (!format) return true;
  const int bits = quant::formats()[*format].bits;
  return (bits == 4 || bits == 8) && width <= kMaxPackedWidth;
}

KeyValues with_dense_rows(KeyValues stored) {
  stored.rows = with_dense_rows(stored.rows);
  if (stored.format) {
    stored.scales = with_dense_rows(stored.scales);
    stored.biases = with_dense_rows(stored.biases);
  }
  return stored;
}

HeadRows::HeadRows(const KeyValues& stored, int64_t batch, int64_t head)
    : packed_{nullptr, stored.rows.dim(2), stored.width, {}, {}, {}, stored.scales.dtype} {
  const auto matrix = [&](const Tensor& part) {
    return Matrix::of(part, batch * part.strides[0] + head * part.strides[1]);
  };
  plain_ = matrix(stored.rows);
  if (!stored.format) return;
  const auto bytes = [&](const Tensor& part) {
    return ByteRows{matrix(part).data, part.strides[2] * part.itemsize()};
  };
  packed_.format = &quant::formats()[*stored.format];
  packed_.codes = bytes(stored.rows);
  packed_.scales = bytes(stored.scales);
  packed_.biases = bytes(stored.biases);
}

void HeadRows::widen(int64_t first, int64_t count, float* rows) const {
  if (is_packed()) {
    return dequantizer().decode(packed_, {nullptr, first, count, 0, packed_.columns,
                                          reinterpret_cast<std::byte*>(rows), stride(), float32});
  }
  gemm_kernels().pack(plain_.from(first, 0), count, packed_.columns,
                      gemm_kernels().rows_at(rows, stride()));
}

Lookahead HeadRows::lookahead(int64_t first, int64_t count) const {
  const int64_t length = packed_.columns;
  return lookahead_for(plain_, first, count, 0,
                       is_packed() ? packed_.format->packed_length(length) : length);
}

void HeadRows::arrange(float* queries, int64_t count) const {
  // Two codes in a byte come apart as two bfloat16 in a word do.
  const bool has_nibbles = is_packed() && packed_.format->bits == 4;
  gemm_kernels().arrange_for_dots(queries, stride(), count, packed_.columns,
                                  has_nibbles ? bfloat16 : plain_.dtype);
}

void HeadRows::dots(const BlockProduct& product, int64_t first) const {
  if (is_packed()) return packed_attention_kernels().dots(product, packed_, first);
  gemm_kernels().multiply_dots(product, plain_.from(first, 0).transposed());
}

void HeadRows::weighted_sums(const BlockProduct& product, int64_t first) const {
  if (is_packed()) return packed_attention_kernels().sums(product, packed_, first);
  // A row of values can take several passes, so few enough to stay in the first-level cache.
  constexpr int64_t kRows = 32;
  for (int64_t at = 0; at < product.depth; at += kRows) {
    BlockProduct part = product;
    part.depth = std::min(kRows, product.depth - at);
    part.a += at;
    part.accumulate = at > 0;
    gemm_kernels().multiply_streamed(part, plain_.from(first + at, 0), kRows);
  }
}

}  // namespace brazen::cpu
