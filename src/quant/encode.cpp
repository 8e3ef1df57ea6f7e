#include "quant/encode.h"

#include <cstring>

#include "core/error.h"
#include "quant/encode_blocks.h"
#include "quant/encode_streams.h"

namespace brazen::quant {
namespace {

float rounded_to(Dtype dtype, float value) {
  if (dtype == float16) return float16_t(value);
  return dtype == bfloat16 ? static_cast<float>(bfloat16_t(value)) : value;
}

template <class Block>
void write(const Fit& fit, Byte* packed) {
  Block block{};
  pack(fit, block);
  std::memcpy(packed, &block, sizeof(block));
}

struct Encoder {
  Encoding encoding;
  void (*write)(const Fit&, Byte*);
  Scheme scheme;
};

template <class Block>
constexpr Encoder encoder(Encoding encoding) {
  return {encoding, write<Block>, kScheme<Block>};
}

constexpr Encoder kEncoders[] = {
    encoder<BlockQ4_0>(Encoding::q4_0),    encoder<BlockQ4_1>(Encoding::q4_1),
    encoder<BlockQ5_0>(Encoding::q5_0),    encoder<BlockQ5_1>(Encoding::q5_1),
    encoder<BlockQ8_0>(Encoding::q8_0),    encoder<BlockQ2K>(Encoding::q2_k),
    encoder<BlockQ3K>(Encoding::q3_k),     encoder<BlockQ4K>(Encoding::q4_k),
    encoder<BlockQ5K>(Encoding::q5_k),     encoder<BlockQ6K>(Encoding::q6_k),
    encoder<BlockIq4Nl>(Encoding::iq4_nl), encoder<BlockIq4Xs>(Encoding::iq4_xs),
};

}  // namespace

Line encode_affine(const Format& format, const float* values, Byte* packed) {
  const Line line = affine_line(extremes_of(values, format.group_size).range(), format.bits);
  for (int i = 0; i < format.group_size; i += kStreamCodes, packed += format.bits)
    pack_affine(format.bits, line, values + i, packed);
  return line;
}

Byte encode_small_floats(const Format& format, const float* values, Dtype source,
                         std::optional<float> global_scale, Byte* packed) {
  const SmallFloatGroup group(format.bits, format.scales == Scales::e8m0,
                              extremes_of(values, format.group_size).range(),
                              global_scale.value_or(kGlobalScaleUnit),
                              [source](float value) { return rounded_to(source, value); });
  for (int i = 0; i < format.group_size; i += kStreamCodes, packed += format.bits)
    group.pack(values + i, packed);
  return group.scale_code();
}

void encode_block(const Format& format, const float* values, Byte* packed) {
  float tamed[kMaxGroupSize];
  for (const Encoder& encoder : kEncoders) {
    if (encoder.encoding == format.encoding) {
      return encoder.write(fit_block(encoder.scheme, values, tamed), packed);
    }
  }
  fail("quantize", "Mode '", format.mode, "' has no encoder.");
}

}  // namespace brazen::quant
