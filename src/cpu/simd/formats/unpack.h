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

/// The NF4 level that the low four bits of each lane name.
BRAZEN_INLINE F32 nf4_of(U32 codes) {
  const float* levels = quant::kNf4.at;
#if BRAZEN_LANES == 16 && !defined(BRAZEN_EMULATED)
  return as<F32>(_mm512_permutexvar_epi32(native(codes), load<__m512i>(levels)));
#elif BRAZEN_LANES == 8 && !defined(BRAZEN_EMULATED)
  const auto among_eight = [&](const float* first) BRAZEN_INLINE_LAMBDA {
    return as<F32>(_mm256_permutevar8x32_epi32(load<__m256i>(first), native(codes)));
  };
  return as<I32>(codes << 28) < 0 ? among_eight(levels + 8) : among_eight(levels);
#else
  F32 found{};
  for (int lane = 0; lane < kLanes; ++lane) found[lane] = levels[codes[lane] & 15U];
  return found;
#endif
}

/// The number that code `index` of a quad stands for, before it is scaled.
template <Codes kCodes>
BRAZEN_INLINE F32 level_of(U32 quad, int index) {
  if constexpr (kCodes == Codes::e4m3) return e4m3_of(quad, index);
  if constexpr (kCodes == Codes::nf4) return nf4_of(quad >> (8 * index));
  return to_float(byte_of(quad, index));
}

/// The value of code `index` of a quad. `of` has any zero in its bias.
template <Codes kCodes>
BRAZEN_INLINE F32 weight_of(U32 quad, int index, const ScaleBias& of) {
  const F32 level = level_of<kCodes>(quad, index);
  return kCodes == Codes::integers ? fma(level, of.scale, of.bias) : level * of.scale;
}

/// Calls the template lambda `visitor` with a kind of codes.
template <class Visitor>
BRAZEN_INLINE decltype(auto) visit_codes(Codes codes, Visitor visitor) {
  if (codes == Codes::e4m3) return visitor.template operator()<Codes::e4m3>();
  if (codes == Codes::nf4) return visitor.template operator()<Codes::nf4>();
  return visitor.template operator()<Codes::integers>();
}

}  // namespace brazen::cpu::BRAZEN_ISA
