#pragma once

// Decodes packed weights to byte codes, for the kernels that serve every format alike.

#include "cpu/simd/decoders.h"
#include "cpu/simd/row_lanes.h"

namespace brazen::cpu::BRAZEN_ISA {

/// One span of kLanes rows.
struct Unpacked {
  U32 quads[kSpan / 4];
  Factors factors[kSpan / 16];  ///< One for each step.
  U32 excess[kSpan / 32];       ///< What `pair_weights` adds to each step's sums.
};

struct Unpacker {
  Coding coding;
  /// Decodes the `count` values, at most kSpan, that start at `first`.
  void (*unpack)(const MatrixLanes& lanes, int64_t first, int64_t count, Unpacked& out);
  /// `coding.position` of each code in a run.
  uint8_t order[kOrderLength];

  /// Which value the `i`th code of a span stands for.
  int64_t position(int64_t i) const { return (i & -kOrderLength) + order[i & (kOrderLength - 1)]; }
};

/// Gives integer codes wherever the format has them.
const Unpacker& unpacker_for_products(const quant::Format& format);
/// Gives codes that keep the sign of a zero too.
const Unpacker& unpacker_for_values(const quant::Format& format);

}  // namespace brazen::cpu::BRAZEN_ISA
