// Packed weights as floats: products with a few tokens, and plain decoding.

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
constexpr float kE4m3Factor = kLanes > 4 ? 256 : 1;

/// The E4M3 floats of a quad over kE4m3Factor, with any number in place of NaN.
BRAZEN_INLINE void finite_e4m3(U32 quad, F32 (&values)[4]) {
#if BRAZEN_LANES > 4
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
#else
    store(sorted, __builtin_shufflevector(halves, halves, 0, 2, 1, 3));
#endif
    // Converting from memory spares the shuffle unit.
    asm("" : "+m"(sorted));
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
                   F32* totals) {
  // Two chains of additions for each token, or four where that would leave the adders waiting.
  constexpr int kChains = kTokens <= 2 ? 4 : 2;
  F32 sums[kTokens][kChains] = {};
  Bytes highest{};
  const Factors* factors = w.factors;
  for (int64_t first = 0; first < count; first += coding.step, ++factors) {
    const F32 scale = kE4m3 ? factors->scale * kE4m3Factor : factors->scale;
    const F32 offset = coding.biased ? factors->bias : scale * static_cast<float>(-coding.zero);
#pragma GCC unroll 2
    for (int64_t i = first; i < first + coding.step; i += 4) {
      const U32 quad = w.quads[i >> 2];
      F32 floats[4];
      if constexpr (kE4m3) {
        finite_e4m3(quad, floats);
        const auto negative = as<Bytes>(quad | in_every_byte(0x80));
        highest = highest > negative ? highest : negative;
      }
      BRAZEN_UNROLL
      for (int j = 0; j < 4; ++j) {
        const F32 value =
            kE4m3 ? floats[j] * scale : fma(to_float(byte_of(quad, j)), scale, offset);
        BRAZEN_UNROLL
        for (int token = 0; token < kTokens; ++token) {
          F32& sum = sums[token][j % kChains];
          sum = fma(value, splat(x[token * kSpan + i + j]), sum);
        }
      }
    }
  }
  BRAZEN_UNROLL
  for (int token = 0; token < kTokens; ++token) {
    BRAZEN_UNROLL
    for (int chain = 0; chain < kChains; ++chain) totals[token] += sums[token][chain];
    // A row with the code for NaN anywhere in it gives NaN.
    if (kE4m3)
      totals[token] = as<F32>(as<U32>(totals[token]) | as<U32>(as<U32>(highest == 0xff) != 0U));
  }
}

void multiply(const PackedMatrix& w, int64_t first, int64_t last, const std::byte* arranged,
              const FloatRows& out) {
  const Unpacker& unpacker = unpacker_for_products(*w.format);
  Unpacked unpacked;
  F32 totals[kMaxTokens];
  stream_rows(w, first, last, [&](const MatrixLanes& lanes) {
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
          tile(unpacked, unpacker.coding, count, x, totals + token);
        });
      }
    }
    for (int64_t token = 0; token < out.count; ++token) lanes.store(totals[token], out, token);
  });
}

/// Rounds to T's precision.
template <class T>
BRAZEN_INLINE F32 rounded(F32 value) {
  if constexpr (std::is_same_v<T, bfloat16_t>) return round_to_bfloat16(value);
  T narrowed[kLanes];
  narrow(narrowed, value);
  return widen(narrowed);
}

/// Writes `value_of(code, factors)` for each code, in the order of the values.
template <bool kE4m3, class ValueOf>
BRAZEN_INLINE void convert_codes(const Unpacker& unpacker, const Unpacked& w, int64_t count,
                                 F32* values, ValueOf value_of) {
  const int step = unpacker.coding.step;
  const Factors* next = w.factors;
  for (int64_t first = 0; first < count; first += step) {
    const Factors factors = *next++;
    for (int64_t i = first; i < first + step; i += 4) {
      const U32 quad = w.quads[i >> 2];
      BRAZEN_UNROLL
      for (int j = 0; j < 4; ++j)
        values[unpacker.position(i + j)] =
            value_of(kE4m3 ? e4m3_of(quad, j) : to_float(byte_of(quad, j)), factors);
    }
  }
}

/// The operations, and their order, are those of the scalar decoders.
void convert_span(const Unpacker& unpacker, const Unpacked& w, int64_t count, Dtype rounding,
                  F32* values) {
  if (unpacker.coding.e4m3) {
    convert_codes<true>(unpacker, w, count, values,
                        [](F32 code, const Factors& f) { return f.scale * code; });
  } else if (!unpacker.coding.biased) {
    const F32 zero = splat(static_cast<float>(unpacker.coding.zero));
    convert_codes<false>(unpacker, w, count, values,
                         [zero](F32 code, const Factors& f) { return f.scale * (code - zero); });
  } else {
    visit_floats(nullptr, rounding, [&]<class T>(T* /*type*/) {
      convert_codes<false>(unpacker, w, count, values, [](F32 code, const Factors& f) {
        return rounded<T>(rounded<T>(f.scale * code) + f.bias);
      });
    });
  }
}

}  // namespace

ProductKernels exact_product() { return {token_bytes, arrange, multiply}; }

void decode(const PackedMatrix& w, const Decoding& decoding) {
  const Unpacker& unpacker = unpacker_for_values(*w.format);
  const Dtype rounding =
      decoding.rounds_as_scales && w.format->has_biases() ? w.scale_dtype : float32;
  MatrixLanes lanes;
  Unpacked unpacked;
  F32 values[kSpan];
  for (int64_t row = 0; row < decoding.rows; row += kLanes) {
    const int64_t rows = least(kLanes, decoding.rows - row);
    if (decoding.ids != nullptr) {
      lanes.point_at(w, decoding.ids + decoding.first_row + row, rows);
    } else {
      lanes.point_at(w, decoding.first_row + row, rows);
    }
    for (int64_t column = 0; column < decoding.columns; column += kSpan) {
      const int64_t count = least(kSpan, decoding.columns - column);
      unpacker.unpack(lanes, decoding.first_column + column, count, unpacked);
      convert_span(unpacker, unpacked, count, rounding, values);
      for (int64_t i = 0; i < count; i += kLanes) transpose_square(values + i);
      visit_floats(decoding.out, decoding.dtype, [&](auto* out) {
        out += row * decoding.out_stride + column;
        for (int64_t lane = 0; lane < rows; ++lane, out += decoding.out_stride) {
          for (int64_t i = 0; i < count; i += kLanes) narrow(out + i, values[i + lane]);
        }
      });
    }
  }
}

}  // namespace brazen::cpu::BRAZEN_ISA
