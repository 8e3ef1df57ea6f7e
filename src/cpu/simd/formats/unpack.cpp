// Unpacks weights to byte codes, and dequantizes those.

#include "cpu/simd/formats/unpack.h"

namespace brazen::cpu::BRAZEN_ISA {
namespace {

template <class Decoder>
void unpack(const RowGroup& rows, int64_t first, int64_t count, Unpacked& __restrict out) {
  if (count > kChunk) __builtin_unreachable();
  U32* quads = out.quads;
  ScaleBias* steps = out.steps;
  const auto on_step = [&](const ScaleBias& found, auto quad) BRAZEN_INLINE_LAMBDA {
    steps->scale = found.scale;
    if (Decoder::kCoding.biased) steps->bias = found.bias;
    ++steps;
    BRAZEN_UNROLL
    for (int i = 0; i < Decoder::kCoding.step / 4; ++i) *quads++ = quad(i);
  };
  for_each_chunk<Decoder>(rows, first, first + count,
                          [&](const auto& walk) BRAZEN_INLINE_LAMBDA { walk(on_step); });
}

template <class Decoder>
constexpr Unpacker kUnpacker = [] {
  Unpacker unpacker{Decoder::kCoding, unpack<Decoder>, {}};
  for (int i = 0; i < kOrderLength; ++i) unpacker.order[i] = Decoder::kCoding.position(i);
  return unpacker;
}();

/// Gives codes that keep the sign of a zero too.
const Unpacker& unpacker_for_values(const quant::Format& format) {
  if (format.encoding == quant::Encoding::mxfp4) return kUnpacker<Fp4<32, true>>;
  if (format.encoding == quant::Encoding::nvfp4) return kUnpacker<Fp4<16, true>>;
  return unpacker_for(format);
}

/// Writes `value_of(code, scale_bias)` for each code, in the order of the values.
template <Codes kCodes, class ValueOf>
BRAZEN_INLINE void convert_codes(const Unpacker& unpacker, const Unpacked& w, int64_t count,
                                 F32* values, ValueOf value_of) {
  const int step = unpacker.coding.step;
  const ScaleBias* next = w.steps;
  for (int64_t first = 0; first < count; first += step) {
    const ScaleBias scale_bias = *next++;
    for (int64_t i = first; i < first + step; i += 4) {
      const U32 quad = w.quads[i >> 2];
      BRAZEN_UNROLL
      for (int j = 0; j < 4; ++j)
        values[unpacker.position(i + j)] = value_of(level_of<kCodes>(quad, j), scale_bias);
    }
  }
}

/// The operations, and their order, are those of quant::decode_block.
void convert_chunk(const Unpacker& unpacker, const Unpacked& w, int64_t count, Dtype rounding,
                   F32* values) {
  const auto scaled = [](F32 level, const ScaleBias& f) { return f.scale * level; };
  if (unpacker.coding.codes == Codes::e4m3) {
    convert_codes<Codes::e4m3>(unpacker, w, count, values, scaled);
  } else if (unpacker.coding.codes == Codes::nf4) {
    convert_codes<Codes::nf4>(unpacker, w, count, values, scaled);
  } else if (!unpacker.coding.biased) {
    const F32 zero = splat(static_cast<float>(unpacker.coding.zero));
    convert_codes<Codes::integers>(
        unpacker, w, count, values,
        [zero](F32 code, const ScaleBias& f) { return f.scale * (code - zero); });
  } else {
    visit_float(rounding, [&]<class T>() {
      convert_codes<Codes::integers>(unpacker, w, count, values, [](F32 code, const ScaleBias& f) {
        return rounded<T>(rounded<T>(f.scale * code) + f.bias);
      });
    });
  }
}

void decode(const PackedMatrix& w, const Decoding& decoding) {
  const Unpacker& unpacker = unpacker_for_values(*w.format);
  const Dtype rounding =
      decoding.rounds_as_scales && w.format->has_biases() ? w.scale_dtype : float32;
  RowGroup group{&w};
  Unpacked unpacked;
  F32 values[kChunk];
  for (int64_t row = 0; row < decoding.rows; row += kLanes) {
    const int64_t rows = least(kLanes, decoding.rows - row);
    if (decoding.ids != nullptr) {
      group.point_at(decoding.ids + decoding.first_row + row, rows);
    } else {
      group.point_at(decoding.first_row + row, rows);
    }
    for (int64_t column = 0; column < decoding.columns; column += kChunk) {
      const int64_t count = least(kChunk, decoding.columns - column);
      unpacker.unpack(group, decoding.first_column + column, count, unpacked);
      convert_chunk(unpacker, unpacked, count, rounding, values);
      for (int64_t i = 0; i < count; i += kLanes)
        transpose_lanes(reinterpret_cast<F32(&)[kLanes]>(values[i]));
      visit_float(decoding.dtype, [&]<class T>() {
        T* out = reinterpret_cast<T*>(decoding.out) + row * decoding.out_stride + column;
        for (int64_t lane = 0; lane < rows; ++lane, out += decoding.out_stride) {
          for (int64_t i = 0; i < count; i += kLanes) narrow(out + i, values[i + lane]);
        }
      });
    }
  }
}

}  // namespace

const Unpacker& unpacker_for(const quant::Format& format) {
  return *visit_decoder(format, []<class Decoder>() { return &kUnpacker<Decoder>; });
}

constinit const Dequantizer dequantizer{decode};

}  // namespace brazen::cpu::BRAZEN_ISA
