#pragma once

// The product of packed weights with a few tokens of int8 activations. Memory bounds it, so the
// codes go from the decoder to the multipliers in registers.

#include "cpu/simd/decoder_table.h"
#include "cpu/simd/int8_steps.h"

namespace brazen::cpu::BRAZEN_ISA {

/// Sums whole rows for kTokens tokens. If there are fewer, the last is repeated.
template <class Decoder, int kTokens>
class RowSums {
 public:
  RowSums(MatrixLanes& lanes, const std::byte* arranged, int64_t tokens)
      : next_span_(reinterpret_cast<const Step*>(arranged)), tokens_(tokens) {
    if (kTokens > 1) {
      prefetcher_ = lanes.codes.take_over_prefetching();
    } else if (kSpreads) {
      prefetcher_ = lanes.codes.take_over_prefetching(2 * kPrefetchDistance);
    }
  }

  BRAZEN_INLINE void begin_span() {
    x_ = next_span_;
    next_span_ += tokens_ * kSpanSteps;
  }

  BRAZEN_INLINE void step(const Factors& factors, BlockLanes block, int first) {
    if (kSpreads) prefetcher_.advance(Decoder::kBytes * kCoding.step / Decoder::kLength);
    U32 sums[kTokens];
    for (int token = 0; token < kTokens; ++token) sums[token] = broadcast_word(&x(token).start);
    BRAZEN_UNROLL
    for (int run = 0; run < kCoding.step; run += kRun) {
      U32 parts[kTokens];
      for (int token = 0; token < kTokens; ++token)
        parts[token] = Dot::kDirect ? sums[token] : U32{};
      BRAZEN_UNROLL
      for (int i = run; i < run + kRun; i += 4) {
        const U32 codes = Decoder::quad(block, first + i);
        for (int token = 0; token < kTokens; ++token)
          parts[token] = Dot::add_once(parts[token], codes, x(token).codes, i / 4);
      }
      for (int token = 0; token < kTokens; ++token)
        sums[token] = Dot::kDirect ? parts[token] : Dot::flush(sums[token], parts[token]);
    }
    for (int token = 0; token < kTokens; ++token) {
      totals[token] = add_step<kCoding.biased>(totals[token], sums[token], factors, x(token));
    }
    ++x_;
  }

  F32 totals[kTokens] = {};

 private:
  static constexpr Coding kCoding = Decoder::kCoding;
  using Dot = QuadDot<kCoding.largest>;
  using Step = Int8Step<kCoding.step>;
  static constexpr int64_t kSpanSteps = kSpan / kCoding.step;
  static constexpr int kRun = least(kCoding.step, 4 * Dot::kRun);  ///< In values.
  /// Whether prefetches go between the steps. With one token that pays only if reading a span would
  /// ask for more than 32 lines at once.
  static constexpr bool kSpreads =
      kTokens > 1 || (kLanes == 16 && kSpan / Decoder::kLength * Decoder::kBytes > 2 * kCacheLine);

  BRAZEN_INLINE const Step& x(int token) const {
    return x_[(token < 3 ? token : tokens_ - 1) * kSpanSteps];
  }

  const Step* x_ = nullptr;
  const Step* next_span_;
  int64_t tokens_;
  Prefetcher prefetcher_{};
};

template <class Decoder, int kTokens>
void sum_rows(MatrixLanes& lanes, const std::byte* arranged, int64_t tokens, F32* totals) {
  if constexpr (!Decoder::kCoding.e4m3) {
    RowSums<Decoder, kTokens> sums(lanes, arranged, kTokens <= 2 ? kTokens : tokens);
    for_each_step<Decoder>(lanes, 0, lanes.matrix->columns, sums);
    for (int token = 0; token < kTokens; ++token) totals[token] = sums.totals[token];
  }
}

using SumRows = void (*)(MatrixLanes& lanes, const std::byte* arranged, int64_t tokens,
                         F32* totals);

template <int kTokens>
struct SumRowsTable {
  template <class Decoder>
  struct Row {
    static constexpr SumRows kEntry = sum_rows<Decoder, kTokens>;
  };
  static SumRows find(const quant::Format& format) { return entry_for<Row>(format); }
};

SumRows sum_rows_for_one(const quant::Format& format);
/// The kernel for three or four tokens. It has a file of its own, to keep each quick to compile.
SumRows sum_rows_for_four(const quant::Format& format);

using MultiplyRows = decltype(ProductKernels::multiply);

/// A faster kernel for one token, with the same result. Null if there is none for this matrix.
MultiplyRows strip_kernel_for(const PackedMatrix& w);

}  // namespace brazen::cpu::BRAZEN_ISA
