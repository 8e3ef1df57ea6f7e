#pragma once

// Decoders for MLX's modes, whose codes form a bit stream and whose scales lie apart.

#include "cuda/kernels/quant/formats/fields.cuh"

namespace brazen::cuda::mode {

template <class LevelsType, int kGroupSize, class ScaleType>
struct StreamDecoder {
  using Levels = LevelsType;
  using Scale = ScaleType;
  static constexpr int kBits = Levels::kCodeBits, kChunkBytes = kChunk * kBits / 8;
  static constexpr int kGroup = kGroupSize, kGroupBytes = kGroup * kBits / 8;
  static constexpr int kScales = kGroup < kChunk ? 2 : 1, kPartner = 1;
  static constexpr int kScaleBytes = sizeof(Scale);
  static constexpr int kAlignment = alignment_of(kChunkBytes / kScales);
  static constexpr bool kHasBias = !kIs<Scale, uint8_t>;
  /// As many codes as fit share a byte, and then each word of `codes` takes one from every byte.
  static constexpr int kPlanes = 8 / kBits, kField = kPlanes * kBits, kSpan = 1;

  Words<kBits, kAlignment> words;

  static constexpr int position(int slot) {
    const int word = slot / 4;
    return (word / kPlanes * 4 + slot % 4) * kPlanes + word % kPlanes;
  }
  static constexpr int slot(int position) {
    const int byte = position / kPlanes;
    return (byte / 4 * kPlanes + position % kPlanes) * 4 + byte % 4;
  }

  uint32_t codes(int word) const {
    const int bit = word / kPlanes * 4 * kField, first = bit / 32;
    uint32_t fields = words[first];
    if constexpr (kField < 8) {
      fields = __funnelshift_r(fields, words[first + (bit % 32 + 4 * kField > 32)], bit % 32);
      fields = prmt(fields, fields << (16 - 2 * kField), 0x7610);
      fields = prmt(fields, fields << (8 - kField), 0x7250);
    }
    return byte_fields<kBits>(fields, word % kPlanes * kBits);
  }
};

template <int kCodeBits, int kGroupSize, class Scale>
struct affine : StreamDecoder<IntegerLevels<kCodeBits>, kGroupSize, Scale> {
  template <class T>
  static constexpr bool kScalesFit = kIs<T, Scale>;
  Scale scale, bias;

  static affine fetch(const Packed& row, uint64_t chunk) {
    const uint64_t group = chunk / (kGroupSize / kChunk);
    return {{row.codes + chunk * affine::kChunkBytes},
            reinterpret_cast<const Scale*>(row.scales)[group],
            reinterpret_cast<const Scale*>(row.biases)[group]};
  }
  ScaleBias scale_bias(int) const { return {widen(scale), widen(bias)}; }
};

template <class Levels>
struct Microscaled : StreamDecoder<Levels, 32, uint8_t> {
  template <class T>
  static constexpr bool kScalesFit = kIs<T, BFloat>;
  uint32_t scale;

  static Microscaled fetch(const Packed& row, uint64_t chunk) {
    return {{row.codes + chunk * Microscaled::kChunkBytes}, row.scales[chunk]};
  }
  /// The mantissa's top bit makes the lowest code 2^-127, and the highest NaN.
  ScaleBias scale_bias(int) const {
    return {__uint_as_float(scale << 23 | (scale - 1 >= 254 ? 1 << 22 : 0))};
  }
};
using mxfp4 = Microscaled<FloatLevels<2, 1>>;
using mxfp8 = Microscaled<FloatLevels<4, 3>>;

struct nvfp4 : StreamDecoder<FloatLevels<2, 1>, 16, uint8_t> {
  template <class T>
  static constexpr bool kScalesFit = true;
  uint32_t scales[2];

  /// If the row ends after half of the chunk, that half is repeated.
  static nvfp4 fetch(const Packed& row, uint64_t chunk) {
    const uint64_t first = 2 * chunk, second = first + (first + 1 < row.columns >> 4);
    const auto* groups = reinterpret_cast<const uint2*>(row.codes);
    const uint2 both[] = {groups[first], groups[second]};
    return {{bit_cast<decltype(words)>(both)}, {row.scales[first], row.scales[second]}};
  }
  ScaleBias scale_bias(int half) const {
    return {FloatLevels<4, 3>::one(scales[0] | scales[1] << 8, half)};
  }
};

}  // namespace brazen::cuda::mode
