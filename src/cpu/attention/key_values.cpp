#include "cpu/attention/key_values.h"

#include <algorithm>
#include <bit>

#include "cpu/copy.h"

namespace brazen::cpu {
namespace {

// A row can take several passes, so few enough to stay in the first-level cache.
constexpr int64_t kPlainRun = 32;
constexpr int64_t kAnyRun = INT64_MAX;
// The processor cannot foresee the next page, so prefetches alone must cover the latency of memory.
constexpr int64_t kPagedBytesAhead = 8192;

}  // namespace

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

KeyValues with_even_rows(KeyValues pools) {
  const auto space_evenly = [](Tensor& part) {
    const Shape rows{part.size() / part.dim(3), part.dim(3)};
    if (part.stride(3) != 1 || !reshape_strides(part.shape, part.strides, rows)) {
      part = row_major(part);
    }
  };
  space_evenly(pools.rows);
  if (pools.format) {
    space_evenly(pools.scales);
    space_evenly(pools.biases);
  }
  return pools;
}

HeadRows::HeadRows(const KeyValues& stored, const std::optional<PageList>& pages, int64_t batch,
                   int64_t head)
    : packed_{nullptr, stored.rows.dim(2), stored.width, {}, {}, {}, stored.scales.dtype},
      pages_(pages ? &*pages : nullptr),
      page_size_(stored.rows.dim(2)),
      rows_per_page_(stored.rows.dim(1) * page_size_) {
  if (pages) {
    packed_.rows = stored.rows.dim(0) * rows_per_page_ - head * page_size_;
    const auto rows = kPagedBytesAhead / (stored.rows.dim(3) * stored.rows.itemsize());
    positions_ahead_ = static_cast<int64_t>(std::bit_floor<uint64_t>(rows));
  }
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

int64_t HeadRows::row_of(int64_t position) const {
  if (pages_ == nullptr) return position;
  const int64_t page = position >> std::countr_zero<uint64_t>(page_size_);
  return pages_->entries[pages_->first + page] * rows_per_page_ + (position & (page_size_ - 1));
}

template <class Body>
void HeadRows::for_each_run(int64_t first, int64_t count, int64_t most, const Body& body) const {
  if (pages_ != nullptr) most = std::min(most, page_size_);
  for (int64_t done = 0; done < count;) {
    const int64_t skipped = pages_ != nullptr ? (first + done) & (most - 1) : 0;
    const int64_t run = std::min(most - skipped, count - done);
    body(done, run, row_of(first + done));
    done += run;
  }
}

int64_t HeadRows::rows_ahead(int64_t position, int64_t most) const {
  if (pages_ == nullptr) return most;
  const int64_t later = position + std::max(std::min(most, page_size_), positions_ahead_);
  return later < pages_->key_count ? row_of(later) - row_of(position) : 1;
}

void HeadRows::widen(int64_t first, int64_t count, float* rows) const {
  for_each_run(first, count, kAnyRun, [&](int64_t done, int64_t run, int64_t row) {
    float* out = rows + done * stride();
    if (is_packed()) {
      return dequantizer().decode(packed_, {nullptr, row, run, 0, packed_.columns,
                                            reinterpret_cast<std::byte*>(out), stride(), float32});
    }
    gemm_kernels().pack(plain_.from(row, 0), run, packed_.columns,
                        gemm_kernels().rows_at(out, stride()));
  });
}

void HeadRows::renew(Lookahead& lookahead, KeyRange& coming) const {
  if (lookahead.rows > 0 || coming.size() == 0) return;
  const int64_t adjoining = pages_ != nullptr ? page_size_ - coming.begin % page_size_ : kAnyRun;
  const int64_t count = std::min(coming.size(), adjoining), length = packed_.columns;
  lookahead = lookahead_for(plain_, row_of(coming.begin), count, 0,
                            is_packed() ? packed_.format->packed_length(length) : length);
  coming.begin += count;
}

void HeadRows::arrange(float* queries, int64_t count) const {
  // Two codes in a byte come apart as two bfloat16 in a word do.
  const bool has_nibbles = is_packed() && packed_.format->bits == 4;
  gemm_kernels().arrange_for_dots(queries, stride(), count, packed_.columns,
                                  has_nibbles ? bfloat16 : plain_.dtype);
}

void HeadRows::dots(const BlockProduct& product, int64_t first) const {
  const bool is_whole = pages_ == nullptr && !is_packed();
  if (is_whole) return gemm_kernels().multiply_dots(product, plain_.from(first, 0).transposed(), 0);
  const int64_t most = is_packed() ? kPackedBlockRows : kPlainRun;
  for_each_run(first, product.columns, most, [&](int64_t done, int64_t run, int64_t row) {
    BlockProduct part = product;
    part.columns = run;
    part.c += done;
    const int64_t ahead = rows_ahead(first + done, most);
    if (is_packed()) return packed_attention_kernels().dots(part, packed_, row, ahead);
    gemm_kernels().multiply_dots(part, plain_.from(row, 0).transposed(), ahead);
  });
}

void HeadRows::weighted_sums(const BlockProduct& product, int64_t first) const {
  const int64_t most = is_packed() ? kPackedBlockRows : kPlainRun;
  for_each_run(first, product.depth, most, [&](int64_t done, int64_t run, int64_t row) {
    BlockProduct part = product;
    part.depth = run;
    part.a += done;
    part.accumulate = done > 0;
    const int64_t ahead = rows_ahead(first + done, most);
    if (is_packed()) return packed_attention_kernels().sums(part, packed_, row, ahead);
    gemm_kernels().multiply_streamed(part, plain_.from(row, 0), ahead);
  });
}

}  // namespace brazen::cpu
