// Products of packed weights with a few tokens, in float32 throughout.

#include "cpu/simd/quantized_parts.h"
#include "cpu/simd/unpack.h"

namespace brazen::cpu::BRAZEN_ISA {
namespace {

// Arranged activations are floats in the decoder's order: a span of each token in turn, then the
// next span of each.
int64_t token_bytes(const PackedMatrix& w) {
  return (w.columns + kSpan - 1) / kSpan * kSpan * static_cast<int64_t>(sizeof(float));
}

void arrange(const PackedMatrix& w, const FloatRows& x, int64_t first, int64_t last,
             std::byte* arranged) {
  const Unpacker& unpacker = unpacker_for_products(*w.format);
  for (int64_t token = first; token < last; ++token) {
    for (int64_t column = 0; column < w.columns; column += kSpan) {
      const int64_t count = least(kSpan, w.columns - column);
      float* out = reinterpret_cast<float*>(arranged) + column * x.count + token * kSpan;
      if (unpacker.coding.stream_bits == 8) {
        read_floats(x, token, column, count, out);
        continue;
      }
      float values[kSpan];
      read_floats(x, token, column, count, values);
      for (int64_t i = 0; i < count; ++i) out[i] = values[unpacker.position(i)];
    }
  }
}

constexpr int kTileTokens = kRegisters / 4;

/// What `finite_e4m3` leaves out of its values.
constexpr float kE4m3Factor = kPortable ? 1 : 256;

/// The E4M3 floats of a quad over kE4m3Factor, with any number in place of NaN.
BRAZEN_INLINE void finite_e4m3(U32 quad, F32 (&values)[4]) {
#ifndef BRAZEN_PORTABLE
  // A float16 has one more exponent bit, and the processor converts even a subnormal one quickly.
  BRAZEN_UNROLL
  for (uint32_t pair = 0; pair < 2; ++pair) {
    // In each 16 bytes: one byte of four rows, then their next byte, each atop a 16-bit word.
    const U32 slot = as<U32>(lane_numbers()) & 3U;
    const U32 source = (slot & 1U) * 8U + (slot >> 1) + 2 * pair;
    const U32 atop = shuffle_bytes(quad, source << 8 | (source + 4U) << 24 | 0x00800080U);
    const auto halves = as<Vec<uint64_t, kLanes / 2>>(as<U32>(as<Pairs>(atop) >> 1) & 0xbf80bf80U);
    float16_t sorted[2 * kLanes];
#if BRAZEN_LANES == 16
    store(sorted, __builtin_shufflevector(halves, halves, 0, 2, 4, 6, 1, 3, 5, 7));
#elif BRAZEN_LANES == 8
    store(sorted, __builtin_shufflevector(halves, halves, 0, 2, 1, 3));
#else
    store(sorted, halves);
#endif
    // Converting from memory spares the shuffle unit.
    if (kLanes > 4) asm("" : "+m"(sorted));
    values[2 * pair] = widen(sorted);
    values[2 * pair + 1] = widen(sorted + kLanes);
  }
#else
  for (int i = 0; i < 4; ++i) values[i] = e4m3_of(quad, i);
#endif
}

/// Adds one span of kLanes rows by kTokens tokens to `totals`.
template <bool kE4m3, int kTokens>
void multiply_tile(const Unpacked& w, const Coding& coding, int64_t count, const float* x,
                   F32* __restrict totals, Prefetcher& __restrict prefetcher,
                   int64_t prefetch_bytes) {
  // Two chains of additions for each token, or four where that would leave the adders waiting.
  constexpr int kChains = kTokens <= 2 ? 4 : 2;
  F32 sums[kTokens][kChains] = {};
  const auto flush = [&](F32 factor) __attribute__((always_inline)) {
    BRAZEN_UNROLL
    for (int token = 0; token < kTokens; ++token) {
      F32 sum = sums[token][0] + sums[token][1];
      if constexpr (kChains > 2) sum += sums[token][2] + sums[token][3];
      totals[token] = fma(sum, factor, totals[token]);
      for (F32& chain : sums[token]) chain = F32{};
    }
  };
  Bytes highest{};
  const Factors* factors = w.factors;
  for (int64_t first = 0; first < count; first += coding.step, ++factors) {
    prefetcher.advance(prefetch_bytes);
    const auto [scale, bias] = coding.with_zero_in_bias(*factors);
#pragma GCC unroll 4
    for (int64_t i = 0; i < coding.step; i += 4) {
      const U32 quad = w.quads[(first + i) >> 2];
      F32 values[4];
      if constexpr (kE4m3) {
        finite_e4m3(quad, values);
        const auto negative = as<Bytes>(quad | in_every_byte(0x80));
        highest = highest > negative ? highest : negative;
      }
      BRAZEN_UNROLL
      for (int j = 0; j < 4; ++j) {
        if (!kE4m3) values[j] = fma(to_float(byte_of(quad, j)), scale, bias);
        BRAZEN_UNROLL
        for (int token = 0; token < kTokens; ++token) {
          F32& sum = sums[token][j % kChains];
          sum = fma(values[j], splat(x[token * kSpan + first + i + j]), sum);
        }
      }
    }
    if (kE4m3) flush(scale * kE4m3Factor);
  }
  if constexpr (kE4m3) {
    // A row with the code for NaN anywhere in it gives NaN.
    const auto nans = as<U32>(as<U32>(highest == 0xff) != 0U);
    for (int token = 0; token < kTokens; ++token)
      totals[token] = as<F32>(as<U32>(totals[token]) | nans);
  } else {
    flush(splat(1));
  }
}

void multiply(const PackedMatrix& w, int64_t first, int64_t last, const std::byte* arranged,
              const FloatRows& out) {
  const Unpacker& unpacker = unpacker_for_products(*w.format);
  const int64_t step_bytes =
      (w.format->block_bytes * unpacker.coding.step + w.format->group_size - 1) /
      w.format->group_size;
  Unpacked unpacked;
  F32 totals[kMaxTokens];
  stream_rows(w, first, last, prefers_one_stream(), [&](MatrixLanes& lanes) {
    Prefetcher prefetcher = lanes.codes.take_over_prefetching();
    for (int64_t token = 0; token < out.count; ++token) totals[token] = F32{};
    for (int64_t column = 0; column < w.columns; column += kSpan) {
      const int64_t count = least(kSpan, w.columns - column);
      unpacker.unpack(lanes, column, count, unpacked);
      for (int64_t token = 0; token < out.count; token += kTileTokens) {
        const float* x =
            reinterpret_cast<const float*>(arranged) + column * out.count + token * kSpan;
        visit_count<kTileTokens>(least(kTileTokens, out.count - token), [&]<int kTokens>() {
          const auto tile =
              unpacker.coding.e4m3 ? multiply_tile<true, kTokens> : multiply_tile<false, kTokens>;
          tile(unpacked, unpacker.coding, count, x, totals + token, prefetcher,
               token == 0 ? step_bytes : 0);
        });
      }
    }
    for (int64_t token = 0; token < out.count; ++token) lanes.store(totals[token], out, token);
  });
}

}  // namespace

ProductKernels exact_product() { return {token_bytes, arrange, multiply}; }

}  // namespace brazen::cpu::BRAZEN_ISA
