#pragma once

// Decodes packed weights to byte codes, for the kernels that serve every format alike.

#include "cpu/simd/formats/decoders.h"

namespace brazen::cpu::BRAZEN_ISA {

/// One chunk of kLanes rows.
struct Unpacked {
  U32 quads[kChunk / 4];
  ScaleBias steps[kChunk / 16];
  U32 excess[kChunk / 32];  ///< For a microkernel that adds something to each step's sums.
};

struct Unpacker {
  Coding coding;
  /// Decodes the `count` values, at most kChunk, that start at `first`.
  void (*unpack)(const RowGroup& rows, int64_t first, int64_t count, Unpacked& out);
  /// `coding.position` of each code in a group of kOrderLength.
  uint8_t order[kOrderLength];

  /// Which value the `i`th code of a chunk stands for.
  int64_t position(int64_t i) const { return (i & -kOrderLength) + order[i & (kOrderLength - 1)]; }
};

/// Gives integer codes wherever the format has them.
const Unpacker& unpacker_for(const quant::Format& format);

/// The value of code `index` of a quad. `of` has any zero in its bias.
template <bool kE4m3>
BRAZEN_INLINE F32 weight_of(U32 quad, int index, const ScaleBias& of) {
  return kE4m3 ? e4m3_of(quad, index) * of.scale
               : fma(to_float(byte_of(quad, index)), of.scale, of.bias);
}

}  // namespace brazen::cpu::BRAZEN_ISA
