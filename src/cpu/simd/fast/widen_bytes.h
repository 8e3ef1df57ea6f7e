#pragma once

#include "cpu/simd/base/vec.h"

namespace brazen::cpu::BRAZEN_ISA {

/// Loads a byte into each lane. GCC would take a plain conversion through 16 bits.
BRAZEN_INLINE U32 widen_bytes(const void* source) {
#if BRAZEN_LANES == 16
  return as<U32>(_mm512_cvtepu8_epi32(load<__m128i>(source)));
#elif BRAZEN_LANES == 8
  return as<U32>(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(load<int64_t>(source))));
#elif defined(BRAZEN_NEON)
  const uint8x8_t bytes = vreinterpret_u8_u32(vdup_n_u32(load<uint32_t>(source)));
  return as<U32>(vmovl_u16(vget_low_u16(vmovl_u8(bytes))));
#else
  return __builtin_convertvector(load<Vec<uint8_t> >(source), U32);
#endif
}

}  // namespace brazen::cpu::BRAZEN_ISA
