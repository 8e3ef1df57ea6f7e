#pragma once

// Decoders for MLX's modes, whose codes form a bit stream and whose scales lie apart.

#include "cuda/kernels/quant/runs.cuh"

namespace brazen::cuda {

template <int kBits, int kGroupSize, class ScaleType>
struct Stream {
  using Scale = ScaleType;
  static constexpr int kGroup = kGroupSize, kGroupBytes = kGroup * kBits / 8;
  static constexpr int kLines = kGroup < kRun ? 2 : 1, kPartner = 1;
  static constexpr int kScaleBytes = sizeof(Scale);
  static constexpr int kAlignment = alignment_of(kGroup < kRun ? kGroupBytes : 4 * kBits);
  /// As many codes as fit share a byte, and then each word of `codes` takes one from every byte.
  static constexpr int kPlanes = 8 / kBits, kField = kPlanes * kBits;

  static constexpr int position(int slot) {
    const int word = slot / 4;
    return (word / kPlanes * 4 + slot % 4) * kPlanes + word % kPlanes;
  }
  static constexpr int slot(int position) {
    const int byte = position / kPlanes;
    return (byte / 4 * kPlanes + position % kPlanes) * 4 + byte % 4;
  }

  template <class Raw>
  static uint32_t codes(const Raw& raw, int word) {
    const int bit = word / kPlanes * 4 * kField, first = bit / 32;
    uint32_t fields = raw.words[first];
    if constexpr (kField < 8) {
      fields = __funnelshift_r(fields, raw.words[first + (bit % 32 + 4 * kField > 32)], bit % 32);
      fields = prmt(fields, fields << (16 - 2 * kField), 0x7610);
      fields = prmt(fields, fields << (8 - kField), 0x7250);
    }
    return byte_fields<kBits>(fields, word % kPlanes * kBits);
  }

  using RunWords = Words<kBits, alignment_of(4 * kBits)>;
  static RunWords words_of(const Packed& row, int64_t run) {
    return RunWords(row.codes + run * (4 * kBits));
  }
};

template <int kBits, int kGroupSize, class Scale>
struct Affine : Stream<kBits, kGroupSize, Scale> {
  using Levels = IntegerLevels<kBits>;
  static constexpr bool kHasBias = true;
  struct Raw {
    typename Affine::RunWords words;
    Scale scale, bias;
  };

  template <class Index>
  static Raw fetch(const Packed& row, Index run) {
    const Index group = run >> (kGroupSize / 64);
    return {Affine::words_of(row, run), reinterpret_cast<const Scale*>(row.scales)[group],
            reinterpret_cast<const Scale*>(row.biases)[group]};
  }
  static Line line(const Raw& raw, int) { return {widen(raw.scale), widen(raw.bias)}; }
};

/// mxfp4 and mxfp8.
template <int kExponent, int kMantissa>
struct Microscaled : Stream<1 + kExponent + kMantissa, 32, uint8_t> {
  using Levels = FloatLevels<kExponent, kMantissa>;
  static constexpr bool kHasBias = false;
  struct Raw {
    typename Microscaled::RunWords words;
    uint32_t scale;
  };

  template <class Index>
  static Raw fetch(const Packed& row, Index run) {
    return {Microscaled::words_of(row, run), row.scales[run]};
  }
  /// The mantissa's top bit makes the lowest code 2^-127, and the highest NaN.
  static Line line(const Raw& raw, int) {
    return {__uint_as_float(raw.scale << 23 | (raw.scale - 1 >= 254 ? 1 << 22 : 0)), 0};
  }
};

struct Nvfp4 : Stream<4, 16, uint8_t> {
  using Levels = FloatLevels<2, 1>;
  static constexpr bool kHasBias = false;
  struct Raw {
    uint32_t words[4], scales[2];
  };

  /// The half of a run that is past the end of the row is zeros.
  template <class Index>
  static Raw fetch(const Packed& row, Index run) {
    Raw raw{};
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Index group = 2 * run + half;
      if (half == 1 && group >= static_cast<Index>(row.columns >> 4)) break;
      const uint2 words = reinterpret_cast<const uint2*>(row.codes)[group];
      raw.words[2 * half] = words.x;
      raw.words[2 * half + 1] = words.y;
      raw.scales[half] = row.scales[group];
    }
    return raw;
  }
  static Line line(const Raw& raw, int half) {
    return {FloatLevels<4, 3>::one(raw.scales[0] | raw.scales[1] << 8, half), 0};
  }
};

}  // namespace brazen::cuda
