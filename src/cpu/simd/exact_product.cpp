// Packed weights as floats: products with a few tokens, and plain decoding.

#include "cpu/simd/format_kernels.h"
#include "cpu/simd/quantized_parts.h"

namespace brazen::cpu::BRAZEN_ISA {
namespace {

/// Code `index` of each quad, before its zero and its scale.
template <bool kE4m3>
BRAZEN_INLINE F32 code_of(U32 quad, int index) {
  return kE4m3 ? e4m3_of(quad, index) : to_float(byte_of(quad, index));
}

// Arranged activations are floats in the decoder's order: a span of each token in turn, then the
// next span of each.
int64_t token_bytes(const PackedMatrix& w) {
  return (w.columns + kSpan - 1) / kSpan * kSpan * static_cast<int64_t>(sizeof(float));
}

void arrange(const PackedMatrix& w, const FloatRows& x, int64_t first, int64_t last,
             std::byte* arranged) {
  const FormatKernels& kernels = product_kernels(*w.format);
  for (int64_t token = first; token < last; ++token) {
    for (int64_t column = 0; column < w.columns; column += kSpan) {
      const int64_t count = least(kSpan, w.columns - column);
      float* out = reinterpret_cast<float*>(arranged) + column * x.count + token * kSpan;
      if (kernels.coding.stream_bits == 8) {
        read_floats(x, token, column, count, out);
        continue;
      }
      float values[kSpan];
      read_floats(x, token, column, count, values);
      for (int64_t i = 0; i < count; ++i) out[i] = values[kernels.position(i)];
    }
  }
}

constexpr int kTileTokens = kRegisters / 4;

/// Adds one span of kLanes rows by kTokens tokens to `totals`.
template <bool kE4m3, int kTokens>
void multiply_tile(const Unpacked& w, const Coding& coding, int64_t count, const float* x,
                   F32* totals) {
  // Two chains of additions for each token, or four where that would leave the adders waiting.
  constexpr int kChains = kTokens <= 2 ? 4 : 2;
  F32 sums[kTokens][kChains] = {};
  const Factors* factors = w.factors;
  for (int64_t first = 0; first < count; first += coding.step, ++factors) {
    const F32 scale = factors->scale;
    const F32 offset = coding.biased ? factors->bias : scale * static_cast<float>(-coding.zero);
#pragma GCC unroll 2
    for (int64_t i = first; i < first + coding.step; i += 4) {
      BRAZEN_UNROLL
      for (int j = 0; j < 4; ++j) {
        const F32 code = code_of<kE4m3>(w.quads[i >> 2], j);
        const F32 value = kE4m3 ? code * scale : fma(code, scale, offset);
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
  }
}

void multiply(const PackedMatrix& w, int64_t first, int64_t last, const std::byte* arranged,
              const FloatRows& out) {
  const FormatKernels& kernels = product_kernels(*w.format);
  MatrixLanes lanes;
  Unpacked unpacked;
  F32 totals[kMaxTokens];
  for (int64_t row = first; row < last; row += kLanes) {
    const int64_t rows = least(kLanes, last - row);
    lanes.point_at(w, row, rows);
    lanes.prefetch_as_read();
    for (int64_t token = 0; token < out.count; ++token) totals[token] = F32{};
    for (int64_t column = 0; column < w.columns; column += kSpan) {
      const int64_t count = least(kSpan, w.columns - column);
      kernels.unpack(lanes, column, count, unpacked);
      for (int64_t token = 0; token < out.count; token += kTileTokens) {
        const float* x =
            reinterpret_cast<const float*>(arranged) + column * out.count + token * kSpan;
        visit_count<kTileTokens>(least(kTileTokens, out.count - token), [&]<int kTokens>() {
          const auto tile =
              kernels.coding.e4m3 ? multiply_tile<true, kTokens> : multiply_tile<false, kTokens>;
          tile(unpacked, kernels.coding, count, x, totals + token);
        });
      }
    }
    for (int64_t token = 0; token < out.count; ++token)
      write_floats(out, token, row, rows, totals + token);
  }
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
BRAZEN_INLINE void convert_codes(const FormatKernels& kernels, const Unpacked& w, int64_t count,
                                 F32* values, ValueOf value_of) {
  const int step = kernels.coding.step;
  const Factors* next = w.factors;
  for (int64_t first = 0; first < count; first += step) {
    const Factors factors = *next++;
    for (int64_t i = first; i < first + step; i += 4) {
      const U32 quad = w.quads[i >> 2];
      BRAZEN_UNROLL
      for (int j = 0; j < 4; ++j)
        values[kernels.position(i + j)] = value_of(code_of<kE4m3>(quad, j), factors);
    }
  }
}

/// The operations, and their order, are those of the scalar decoders.
void convert_span(const FormatKernels& kernels, const Unpacked& w, int64_t count, Dtype rounding,
                  F32* values) {
  if (kernels.coding.e4m3) {
    convert_codes<true>(kernels, w, count, values,
                        [](F32 code, const Factors& f) { return f.scale * code; });
  } else if (!kernels.coding.biased) {
    const F32 zero = splat(static_cast<float>(kernels.coding.zero));
    convert_codes<false>(kernels, w, count, values,
                         [zero](F32 code, const Factors& f) { return f.scale * (code - zero); });
  } else {
    visit_floats(nullptr, rounding, [&]<class T>(T* /*type*/) {
      convert_codes<false>(kernels, w, count, values, [](F32 code, const Factors& f) {
        return rounded<T>(rounded<T>(f.scale * code) + f.bias);
      });
    });
  }
}

}  // namespace

ProductKernels exact_product() { return {token_bytes, arrange, multiply}; }

void decode(const PackedMatrix& w, const Decoding& decoding) {
  const FormatKernels& kernels = value_kernels(*w.format);
  const Dtype rounding =
      decoding.rounds_as_scales && w.format->has_biases() ? w.scale_dtype : float32;
  MatrixLanes lanes;
  Unpacked unpacked;
  F32 values[kSpan];
  for (int64_t row = 0; row < decoding.rows; row += kLanes) {
    const int64_t rows = least(kLanes, decoding.rows - row);
    lanes.point_at(w, decoding.first_row + row, rows, decoding.ids);
    if (decoding.ids == nullptr && decoding.columns == w.columns) lanes.prefetch_as_read();
    for (int64_t column = 0; column < decoding.columns; column += kSpan) {
      const int64_t count = least(kSpan, decoding.columns - column);
      kernels.unpack(lanes, decoding.first_column + column, count, unpacked);
      convert_span(kernels, unpacked, count, rounding, values);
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
