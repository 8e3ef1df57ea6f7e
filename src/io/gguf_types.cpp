#include "io/gguf_types.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "core/error.h"
#include "quant/block_reader.h"

namespace brazen::io {
namespace {

using quant::Byte;

struct BlockMxfp4 {
  static constexpr int kLength = 32;
  Byte scale;
  quant::Planes<4, 16, kLength> codes;
};

/// Its scales are E4M3 without a sign, and the code that would be NaN stands for zero.
struct BlockNvfp4 {
  static constexpr int kLength = 64, kGroup = 16;
  /// nvfp4's negative zero stands in for that code, so that saving gives it back.
  static constexpr Byte kOtherZero = 0x7f, kNegativeZero = 0x80;
  Byte scales[kLength / kGroup];
  quant::Planes<4, 8, kLength> codes;
};

template <class Block>
Block copy_of(const std::byte* stored) {
  Block block;
  std::memcpy(&block, stored, sizeof(Block));
  return block;
}

template <class Block>
void to_float16(const std::byte* stored, int64_t index, std::span<const Tensor> arrays) {
  quant::decode_block<Block>(stored, arrays[0].as<float16_t>() + index * Block::kLength);
}

/// E2M1 has two zeros, which integer codes cannot tell apart.
template <>
void to_float16<BlockMxfp4>(const std::byte* stored, int64_t index,
                            std::span<const Tensor> arrays) {
  const auto [scale, codes] = copy_of<BlockMxfp4>(stored);
  float16_t* values = arrays[0].as<float16_t>() + index * BlockMxfp4::kLength;
  for (int i = 0; i < BlockMxfp4::kLength; ++i) {
    const unsigned code = codes.bytes[codes.byte_of(i)] >> codes.bit_of(i) & 15;
    values[i] = quant::from_e8m0(scale) * quant::from_e2m1(code);
  }
}

template <>
void to_float16<BlockNvfp4>(const std::byte* stored, int64_t index,
                            std::span<const Tensor> arrays) {
  const auto [scales, codes] = copy_of<BlockNvfp4>(stored);
  float16_t* values = arrays[0].as<float16_t>() + index * BlockNvfp4::kLength;
  for (int i = 0; i < BlockNvfp4::kLength; ++i) {
    const Byte scale = scales[i / BlockNvfp4::kGroup];
    const unsigned code = codes.bytes[codes.byte_of(i)] >> codes.bit_of(i) & 15;
    values[i] = quant::small_float<4, 3>(scale == BlockNvfp4::kOtherZero ? 0 : scale & 0x7f) *
                quant::from_e2m1(code);
  }
}

/// Byte i of a row of GGUF's holds codes i and i + kWidth. In a stream it holds 2i and 2i + 1.
template <int kWidth, int kCount>
void to_stream(const quant::Planes<4, kWidth, kCount>& planes, int64_t index,
               const Tensor& weight) {
  Byte* stream = weight.as<Byte>() + index * sizeof(planes);
  for (int row = 0; row < kCount / 2; row += kWidth) {
    const Byte* codes = planes.bytes + row;
    for (int64_t i = 0; i < kWidth / 2; ++i) {
      stream[row + i] = (codes[2 * i] & 0x0F) | (codes[2 * i + 1] << 4);
      stream[row + i + kWidth / 2] = (codes[2 * i] >> 4) | (codes[2 * i + 1] & 0xF0);
    }
  }
}

template <int kWidth, int kCount>
void from_stream(const std::byte* codes, quant::Planes<4, kWidth, kCount>& planes) {
  const auto* stream = reinterpret_cast<const Byte*>(codes);
  for (int i = 0; i < kCount / 2; ++i) {
    const int first = i + i / kWidth * kWidth;
    planes.bytes[i] =
        quant::stream_code(stream, 4, first) | quant::stream_code(stream, 4, first + kWidth) << 4;
  }
}

void q4_0_to_affine(const std::byte* stored, int64_t index, std::span<const Tensor> arrays) {
  const auto block = copy_of<quant::BlockQ4_0>(stored);
  to_stream(block.codes, index, arrays[0]);
  arrays[1].as<float16_t>()[index].bits = block.scale;
  arrays[2].as<float16_t>()[index] = -8 * quant::from_half(block.scale);
}

void q4_1_to_affine(const std::byte* stored, int64_t index, std::span<const Tensor> arrays) {
  const auto block = copy_of<quant::BlockQ4_1>(stored);
  to_stream(block.codes, index, arrays[0]);
  arrays[1].as<float16_t>()[index].bits = block.scale;
  arrays[2].as<float16_t>()[index].bits = block.bias;
}

void q8_0_to_affine(const std::byte* stored, int64_t index, std::span<const Tensor> arrays) {
  const auto block = copy_of<quant::BlockQ8_0>(stored);
  std::ranges::transform(block.codes, arrays[0].as<Byte>() + index * sizeof(block.codes),
                         [](signed char code) { return static_cast<Byte>(code + 128); });
  arrays[1].as<float16_t>()[index].bits = block.scale;
  arrays[2].as<float16_t>()[index] = -128 * quant::from_half(block.scale);
}

void mxfp4_to_mode(const std::byte* stored, int64_t index, std::span<const Tensor> arrays) {
  const auto block = copy_of<BlockMxfp4>(stored);
  to_stream(block.codes, index, arrays[0]);
  arrays[1].as<Byte>()[index] = block.scale;
}

void mxfp4_from_mode(const std::byte* codes, const std::byte* scales, std::byte* stored) {
  BlockMxfp4 block{static_cast<Byte>(*scales), {}};
  from_stream(codes, block.codes);
  std::memcpy(stored, &block, sizeof(block));
}

void nvfp4_to_mode(const std::byte* stored, int64_t index, std::span<const Tensor> arrays) {
  const auto block = copy_of<BlockNvfp4>(stored);
  to_stream(block.codes, index, arrays[0]);
  Byte* scales = arrays[1].as<Byte>() + index * sizeof(block.scales);
  for (const Byte scale : block.scales) {
    if (scale >= 0x80) {
      fail<std::runtime_error>("load_gguf", "An NVFP4 tensor is damaged: block ", index,
                               " has a scale with a sign, which that type does not have.");
    }
    *scales++ = scale == BlockNvfp4::kOtherZero ? BlockNvfp4::kNegativeZero : scale;
  }
}

void nvfp4_from_mode(const std::byte* codes, const std::byte* scales, std::byte* stored) {
  BlockNvfp4 block;
  from_stream(codes, block.codes);
  for (Byte& scale : block.scales) {
    scale = static_cast<Byte>(*scales++);
    if (scale == BlockNvfp4::kNegativeZero) {
      scale = BlockNvfp4::kOtherZero;
    } else if (scale >= BlockNvfp4::kOtherZero) {
      fail("save_gguf", "GGUF's NVFP4 cannot hold a scale that is negative or NaN.");
    }
  }
  std::memcpy(stored, &block, sizeof(block));
}

TensorType plain(uint32_t id, std::string_view name, Dtype dtype) {
  return {id, name, 1, size_of(dtype), dtype};
}

template <class Block>
TensorType blocks(uint32_t id, std::string_view name, UnpackBlock to_mode, int64_t code_bytes) {
  return {id, name, Block::kLength, sizeof(Block), {}, to_float16<Block>, to_mode, code_bytes};
}

template <class Block>
TensorType held_as_mode(uint32_t id, std::string_view name, UnpackBlock to_mode,
                        decltype(TensorType::from_mode) from_mode) {
  TensorType type = blocks<Block>(id, name, to_mode, sizeof(Block::codes));
  type.from_mode = from_mode;
  return type;
}

/// The type whose rows are those of a quantization mode, and which has its name.
TensorType type_of(const quant::Format& format) {
  using enum quant::Encoding;
  const UnpackBlock to_affine = format.encoding == q4_0   ? q4_0_to_affine
                                : format.encoding == q4_1 ? q4_1_to_affine
                                : format.encoding == q8_0 ? q8_0_to_affine
                                                          : nullptr;
  return quant::visit_block(format, [&]<class Block>() {
    return blocks<Block>(format.gguf_type, format.mode, to_affine,
                         format.group_size * format.bits / 8);
  });
}

std::vector<TensorType> list_types() {
  std::vector<TensorType> types{
      plain(0, "f32", float32),
      plain(1, "f16", float16),
      plain(24, "i8", int8),
      plain(25, "i16", int16),
      plain(26, "i32", int32),
      plain(27, "i64", int64),
      plain(28, "f64", float64),
      plain(30, "bf16", bfloat16),
      held_as_mode<BlockMxfp4>(39, "mxfp4", mxfp4_to_mode, mxfp4_from_mode),
      held_as_mode<BlockNvfp4>(40, "nvfp4", nvfp4_to_mode, nvfp4_from_mode),
  };
  for (const quant::Format& format : quant::formats()) {
    if (format.gguf_type != quant::kNoGgufType) types.push_back(type_of(format));
  }
  return types;
}

std::span<const TensorType> tensor_types() {
  // Never destroyed, since a file may still be loading in the background at exit.
  static const auto& types = *new std::vector(list_types());
  return types;
}

template <class Key, class Field>
const TensorType* find_type(const Key& key, Field TensorType::* field) {
  for (const TensorType& type : tensor_types()) {
    if (type.*field == key) return &type;
  }
  return nullptr;
}

constexpr std::pair<uint32_t, std::string_view> kUnsupported[] = {
    {9, "Q8_1"}, {15, "Q8_K"}, {41, "Q1_0"}};

}  // namespace

const TensorType* tensor_type_with_id(uint32_t id) { return find_type(id, &TensorType::id); }
const TensorType* tensor_type_named(std::string_view name) {
  return find_type(name, &TensorType::name);
}
const TensorType* tensor_type_of(Dtype dtype) { return find_type(dtype, &TensorType::dtype); }

std::string describe_unsupported_type(uint32_t id) {
  for (const auto& [known, name] : kUnsupported) {
    if (known == id) return cat(id, " (", name, ")");
  }
  return cat(id);
}

}  // namespace brazen::io
