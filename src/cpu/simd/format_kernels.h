#pragma once

// The two kernels that are compiled for each decoder. All others work on what `unpack` gives.

#include "cpu/simd/decoders.h"
#include "cpu/simd/row_lanes.h"

namespace brazen::cpu::BRAZEN_ISA {

/// One span of kLanes rows.
struct Unpacked {
  U32 quads[kSpan / 4];
  Factors factors[kSpan / 16];  ///< One for each step.
};

struct FormatKernels {
  Coding coding;
  /// Decodes the `count` values, at most kSpan, that start at `first`.
  void (*unpack)(const MatrixLanes& lanes, int64_t first, int64_t count, Unpacked& out);
  /// The products of whole rows with one token's Int8Steps. Null if the codes are not integers.
  F32 (*dot)(const MatrixLanes& lanes, const std::byte* x);
  /// `coding.position` of each code in a run.
  uint8_t order[kOrderLength];

  /// Which value the `i`th code of a span stands for.
  int64_t position(int64_t i) const { return (i & -kOrderLength) + order[i & (kOrderLength - 1)]; }
};

/// The kernels for products, and those that give each value exactly.
const FormatKernels& product_kernels(const quant::Format& format);
const FormatKernels& value_kernels(const quant::Format& format);

}  // namespace brazen::cpu::BRAZEN_ISA
