// Packed weights times a few tokens of int8 activations. Memory bounds it, so the codes go from the
// decoder to the multipliers in registers.

#include "cpu/simd/quant/int8_gemv.h"

namespace brazen::cpu::BRAZEN_LEVEL {
namespace {

/// The registers hold their sums. With the portable vectors even one token is bound by arithmetic.
constexpr int kMostTokens = kPortable ? 1 : kLanes == 16 ? 8 : 4;

/// Sums whole rows for kTokens tokens. If there is one fewer, the last is repeated.
template <class Decoder, int kTokens>
void sum_rows(RowGroup& rows, const std::byte* packed, int64_t tokens, F32* totals) {
  constexpr Coding kCoding = Decoder::kCoding;
  using Step = Int8Step<kCoding.step>;
  constexpr int64_t kChunkSteps = kChunk / kCoding.step;
  // Whether prefetches go between the steps. With one token that pays only if reading a chunk would
  // ask for more than 32 lines at once.
  constexpr bool kSpreads =
      kTokens > 1 || (kLanes == 16 && kChunk / Decoder::kLength * Decoder::kBytes > 2 * kCacheLine);
  Prefetcher prefetcher{};
  if (kSpreads)
    prefetcher = rows.codes.take_over_prefetching(kPrefetchDistance * (kTokens > 1 ? 3 : 4) / 2);
  if (kTokens <= 2) tokens = kTokens;
  const Step *steps = nullptr, *next_chunk = reinterpret_cast<const Step*>(packed);
  const auto x = [&](int token) BRAZEN_INLINE_LAMBDA -> const Step& {
    return steps[(token < kTokens - 1 ? token : tokens - 1) * kChunkSteps];
  };
  F32 held[kTokens] = {};
  const auto on_chunk = [&] {
    steps = std::exchange(next_chunk, next_chunk + tokens * kChunkSteps);
  };
  const auto on_step = [&](const ScaleBias& scale_bias, auto quad) BRAZEN_INLINE_LAMBDA {
    if (kSpreads) prefetcher.advance(Decoder::kBytes * kCoding.step / Decoder::kLength);
    U32 sums[kTokens][1];
    const auto codes = [&](int /*v*/, int i) BRAZEN_INLINE_LAMBDA { return quad(i); };
    sum_step<DotFor<Decoder>, kCoding.step / 4>(sums, codes, x);
    for (int token = 0; token < kTokens; ++token)
      held[token] = add_step<kCoding.biased>(held[token], sums[token][0], scale_bias, x(token));
    ++steps;
  };
  if constexpr (!kCoding.e4m3)
    for_each_step<Decoder>(rows, 0, rows.matrix->columns, on_chunk, on_step);
  for (int token = 0; token < kTokens; ++token) totals[token] = held[token];
}

/// Adds each token's terms. Tokens often have outliers in the same columns, so a group is unpacked
/// once for them all. It ends the prefetching of the rows.
void add_outliers(RowGroup& rows, const OutlierLists& lists, int64_t tokens, F32* totals) {
  const quant::Format& format = *rows.matrix->format;
  const Unpacker& unpacker = unpacker_for(format);
  rows.prefetch_rows_on(0);
  Unpacked group;
  F32 sums[kMostTokens];
  size_t done[kMostTokens] = {};
  // The first round only finds the first group.
  for (int64_t first = -format.group_size; first < rows.matrix->columns;) {
    if (first >= 0) unpacker.unpack(rows, first, format.group_size, group);
    int64_t next = rows.matrix->columns;
    for (int64_t token = 0; token < tokens; ++token) {
      const std::span<const Outlier> list = lists[token];
      size_t& i = done[token];
      for (; i < list.size() && list[i].code < first + format.group_size; ++i) {
        sums[token] =
            add_outlier(i == 0 ? F32{} : sums[token], group, unpacker.coding, first, list[i]);
        if (i + 1 == list.size()) totals[token] += sums[token];
      }
      if (i < list.size()) next = least(next, list[i].code & -int64_t{format.group_size});
    }
    first = next;
  }
}

bool supports(const PackedMatrix& w, int64_t tokens) {
  return tokens <= kMostTokens && !unpacker_for(*w.format).coding.e4m3;
}

void multiply(const MatmulJob& job, int64_t first, int64_t last) {
  const SumRows sum = sum_rows_for(job);
  const OutlierLists outliers(job);
  RowGroup rows{job.w, true};
  stream_rows(rows, first, last, job.one_stream, [&] {
    F32 totals[kMostTokens];
    sum(rows, job.packed, job.x.count, totals);
    finish_gemv(job, outliers, rows, totals);
  });
}

}  // namespace

SumRows sum_rows_for(const MatmulJob& job) {
  return visit_decoder(*job.w->format, [&]<class Decoder>() {
    // Three tokens go as four, and so on.
    return visit_count<1, kMostTokens>(job.x.count, [&]<int kTokens>() -> SumRows {
      return sum_rows < Decoder, kTokens == 1 ? 1 : kTokens + kTokens % 2 > ;
    });
  });
}

void finish_gemv(const MatmulJob& job, const OutlierLists& outliers, RowGroup& rows, F32* totals) {
  size_t count = 0;
  for (int64_t token = 0; token < job.x.count; ++token) count += outliers[token].size();
  if (count > 0) add_outliers(rows, outliers, job.x.count, totals);
  for (int64_t token = 0; token < job.x.count; ++token)
    finish(job.epilogue, token, rows.first_row, rows.codes.count, rows.row_spacing, totals + token);
}

constinit const MatmulKernel int8_gemv{supports, OutlierLists::token_bytes, pack_for_dot, multiply};

}  // namespace brazen::cpu::BRAZEN_LEVEL
