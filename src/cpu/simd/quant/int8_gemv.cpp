// Packed weights times a few tokens of int8 activations. Memory bounds it, so the codes go from the
// decoder to the multipliers in registers.

#include "cpu/simd/quant/int8_gemv.h"

#include <algorithm>

#include "core/layout.h"

namespace brazen::cpu::BRAZEN_LEVEL {
namespace {

/// The registers hold their sums. With the portable vectors even one token is bound by arithmetic.
constexpr int kPassTokens = kPortable ? 1 : kLanes == 16 ? 8 : 4;
/// More tokens take several passes over each interleaved chunk.
constexpr int kMostTokens = kLanes == 16 ? 3 * kPassTokens : kPassTokens;

/// Keeps the compiler from making a copy of a loop for each outcome of a test of this value.
BRAZEN_INLINE int64_t opaque(int64_t value) {
  asm volatile("" : "+r"(value));
  return value;
}

/// Sums whole rows in passes of kTokens tokens. In a pass of one fewer, the last is repeated.
template <class Decoder, int kTokens>
void sum_rows(RowGroup& rows, const std::byte* packed, int64_t tokens, F32* totals) {
  constexpr Coding kCoding = Decoder::kCoding;
  using Step = Int8Step<kCoding.step>;
  constexpr int64_t kChunkSteps = kChunk / kCoding.step;
  constexpr bool kPlainStart = kCoding.zero == centre_of(kCoding);
  // Whether prefetches go between the steps. With one token that pays only if reading a chunk would
  // ask for more than 32 lines at once.
  constexpr bool kSpreads =
      kTokens > 1 || (kLanes == 16 && kChunk / Decoder::kLength * Decoder::kBytes > 2 * kCacheLine);
  Prefetcher prefetcher{};
  if (kSpreads)
    prefetcher = rows.codes.take_over_prefetching(kPrefetchDistance * (kTokens > 1 ? 3 : 4) / 2);
  // Tokens are shared evenly among the fewest passes, so only the longer kinds of pass repeat.
  constexpr bool kRepeats = kMostTokens > kPassTokens && kTokens > kPassTokens / 2;
  if (!kRepeats) tokens = kTokens;
  const int64_t passes = ceil_div(tokens, kTokens);
  const int64_t full_passes = passes - (passes * kTokens - tokens);
  for (int64_t token = 0; token < tokens; ++token) totals[token] = F32{};
  const Step* chunk = reinterpret_cast<const Step*>(packed);

  const auto on_chunk = [&](const auto& walk) BRAZEN_INLINE_LAMBDA {
    F32* total = totals;
#pragma GCC unroll 1
    for (int64_t pass = 0; pass < passes; ++pass) {
      const int64_t count = kTokens - int64_t{kRepeats && opaque(pass) >= full_passes};
      const auto own = [&](int token) { return token < kTokens - 1 ? token : count - 1; };
      const Step* steps = chunk;
      const auto x = [&](int token) BRAZEN_INLINE_LAMBDA -> const Step& {
        return steps[own(token) * kChunkSteps];
      };
      F32 held[kTokens];
      for (int token = 0; token < kTokens; ++token) held[token] = total[own(token)];
      walk([&](const ScaleBias& scale_bias, auto quad) BRAZEN_INLINE_LAMBDA {
        if (kSpreads && (!kRepeats || opaque(pass) == 0))
          prefetcher.advance(Decoder::kBytes * kCoding.step / Decoder::kLength);
        U32 sums[kTokens][1];
        const auto codes = [&](int /*v*/, int i) BRAZEN_INLINE_LAMBDA { return quad(i); };
        sum_step<DotFor<Decoder>, kCoding.step / 4, kPlainStart>(sums, codes, x);
        for (int token = 0; token < kTokens; ++token)
          held[token] = add_step<kCoding.biased>(held[token], sums[token][0], scale_bias, x(token));
        ++steps;
      });
      for (int token = 0; token < kTokens; ++token) total[own(token)] = held[token];
      total += count;
      chunk += count * kChunkSteps;
    }
  };
  if constexpr (kCoding.codes == Codes::integers)
    for_each_chunk<Decoder, kRepeats>(rows, 0, rows.matrix->columns, on_chunk);
}

bool supports(const PackedMatrix& w, int64_t tokens) {
  const Coding& coding = unpacker_for(*w.format).coding;
  return tokens <= (coding.one_token_gemv ? 1 : kMostTokens) && coding.codes == Codes::integers;
}

void multiply(const MatmulJob& job, int64_t first, int64_t last) {
  const SumRows sum = sum_rows_for(job);
  const GemvEnding ending(job);
  RowGroup rows{job.w, true};
  stream_rows(rows, first, last, job.one_stream, [&] {
    F32 totals[kMostTokens];
    sum(rows, job.packed, job.x.count, totals);
    ending.run(rows, totals);
  });
}

}  // namespace

SumRows sum_rows_for(const MatmulJob& job) {
  return visit_decoder(*job.w->format, [&]<class Decoder>() {
    const int64_t each = ceil_div(job.x.count, ceil_div(job.x.count, kPassTokens));
    return visit_count<1, Decoder::kCoding.one_token_gemv ? 1 : kPassTokens>(
        each, [&]<int kTokens>() -> SumRows { return sum_rows<Decoder, kTokens>; });
  });
}

GemvEnding::GemvEnding(const MatmulJob& job) : job_(job) {
  const OutlierLists lists(job);
  for (int64_t token = 0; token < job.x.count; ++token) {
    if (!lists[token].empty()) tokens_.push_back(token);
    for (const Outlier& outlier : lists[token]) outliers_.push_back({outlier, token});
  }
  if (tokens_.size() < 2) return;
  std::ranges::sort(outliers_, {}, [](const TokenOutlier& each) { return each.outlier.code; });
}

/// Tokens often have outliers in the same columns, so a group is unpacked once for them all. It
/// ends the prefetching of the rows.
void GemvEnding::add_outliers(RowGroup& rows, F32* totals) const {
  const quant::Format& format = *rows.matrix->format;
  const Unpacker& unpacker = unpacker_for(format);
  rows.prefetch_rows_on(0);
  Unpacked group;
  F32 sums[kMostTokens];
  for (const int64_t token : tokens_) sums[token] = F32{};
  int64_t first = -format.group_size;
  for (const auto& [outlier, token] : outliers_) {
    if (outlier.code >= first + format.group_size) {
      first = outlier.code & -int64_t{format.group_size};
      unpacker.unpack(rows, first, format.group_size, group);
    }
    sums[token] = add_outlier(sums[token], group, unpacker.coding, first, outlier);
  }
  for (const int64_t token : tokens_) totals[token] += sums[token];
}

void GemvEnding::run(RowGroup& rows, F32* totals) const {
  if (!outliers_.empty()) add_outliers(rows, totals);
  for (int64_t token = 0; token < job_.x.count; ++token) {
    finish(job_.epilogue, token, rows.first_row, rows.codes.count, rows.row_spacing,
           totals + token);
  }
}

constinit const MatmulKernel int8_gemv{supports, OutlierLists::token_bytes, pack_for_dot, multiply};

}  // namespace brazen::cpu::BRAZEN_LEVEL
