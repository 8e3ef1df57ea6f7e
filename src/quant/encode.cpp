#include "quant/encode.h"

#include <cstring>

#include "quant/block_reader.h"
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
  void (*write)(const Fit&, Byte*) = nullptr;
  Scheme scheme;
};

Encoder encoder_of(const Format& format) {
  return visit_block(format, []<class Block>() -> Encoder {
    if constexpr (Encodable<Block>) return {write<Block>, kScheme<Block>};
    return {};
  });
}

}  // namespace

ScaleBias encode_affine(const Format& format, const float* values, Byte* packed) {
  const ScaleBias scale_bias =
      affine_scale_bias(extremes_of(values, format.group_size).range(), format.bits);
  for (int i = 0; i < format.group_size; i += kStreamCodes, packed += format.bits)
    pack_affine(format.bits, scale_bias, values + i, packed);
  return scale_bias;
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

void encode_block(const Format& format, const float* values, const float* importance,
                  Byte* packed) {
  require_encoder(format);
  const Encoder encoder = encoder_of(format);
  float tamed[kMaxGroupSize];
  encoder.write(fit_block(encoder.scheme, values, importance, tamed), packed);
}

}  // namespace brazen::quant
