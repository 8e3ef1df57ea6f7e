// Packed weights as rows of floats.

#include "cpu/simd/quantized_parts.h"
#include "cpu/simd/unpack.h"

namespace brazen::cpu::BRAZEN_ISA {
namespace {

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
