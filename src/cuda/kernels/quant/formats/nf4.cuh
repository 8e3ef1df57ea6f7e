#pragma once

// The decoder for NF4. Its levels stay in global memory, as one line of the L1 cache.

#include "cuda/kernels/quant/formats/gguf.cuh"

namespace brazen::cuda::mode {

/// A template, so that only the kernels that use the table have it.
template <class Table>
__device__ const Table kLevels{};

/// The levels of a decoder that gives whole weights. A scale that is not finite spoils them all.
struct WholeWeights {
  static constexpr bool kHasNan = true;
  template <class T>
  static constexpr float kHalvesUnit = 1;
};

template <class Table>
struct Tabulated : BlockDecoder<Tabulated<Table>, quant::BlockNf4, WholeWeights> {
  Words<4, 4> words;
  float scale;

  static Tabulated load(const quant::BlockNf4& block, unsigned chunk) {
    return {{}, block.codes.bytes + 16 * chunk, block.scale};
  }
  float weight(int slot) const {
    const uint32_t code = words[slot % 16 / 4] >> (slot % 4 * 8 + slot / 16 * 4) & 15;
    return __fmul_rn(scale, __ldg(kLevels<Table>.at + code));
  }
  ScaleBias scale_bias(int) const { return {1}; }
};
using nf4 = Tabulated<quant::Nf4Levels>;

}  // namespace brazen::cuda::mode
