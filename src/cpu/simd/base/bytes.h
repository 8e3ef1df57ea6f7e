#pragma once

// Vectors as bytes. A quad is the four bytes of a lane, and a segment is 16 bytes: the width within
// which shuffles are cheap.

#include "cpu/simd/base/vec.h"
#include "quant/codes.h"

namespace brazen::cpu::BRAZEN_ISA {

using quant::in_every_byte, quant::move_bits;

using Bytes = Vec<uint8_t, 4 * kLanes>;
using Shorts = Vec<int16_t, 2 * kLanes>;

inline constexpr int kSegment = 16;

BRAZEN_INLINE U32 broadcast_word(const void* source) { return load<uint32_t>(source) + U32{}; }

BRAZEN_INLINE U32 broadcast_segment(const void* source) {
#if BRAZEN_LANES == 16
  return as<U32>(_mm512_broadcast_i32x4(load<__m128i>(source)));
#elif BRAZEN_LANES == 8
  return as<U32>(_mm256_broadcastsi128_si256(load<__m128i>(source)));
#else
  return load<U32>(source);
#endif
}

/// A vector whose segments lie `gap` bytes apart.
BRAZEN_INLINE U32 load_segments(const std::byte* first, [[maybe_unused]] int64_t gap) {
#if BRAZEN_LANES == 16
  __m512i joined = _mm512_castsi128_si512(load<__m128i>(first));
  joined = _mm512_inserti32x4(joined, load<__m128i>(first + gap), 1);
  joined = _mm512_inserti32x4(joined, load<__m128i>(first + 2 * gap), 2);
  return as<U32>(_mm512_inserti32x4(joined, load<__m128i>(first + 3 * gap), 3));
#elif BRAZEN_LANES == 8
  return as<U32>(_mm256_set_m128i(load<__m128i>(first + gap), load<__m128i>(first)));
#else
  return load<U32>(first);
#endif
}

/// Within each segment, byte i becomes byte `indices[i]`, which is under 16, or zero if that is 128
/// or more.
BRAZEN_INLINE U32 shuffle_bytes(U32 bytes, U32 indices) {
#ifdef BRAZEN_AVX
  return as<U32>(BRAZEN_AVX(shuffle_epi8)(native(bytes), native(indices)));
#elif defined(BRAZEN_NEON)
  return as<U32>(vqtbl1q_u8(as<uint8x16_t>(bytes), as<uint8x16_t>(indices)));
#else
  // Without the instruction, each byte is put where its index is.
  Bytes found{};
  BRAZEN_UNROLL
  for (uint8_t i = 0; i < 16; ++i)
    found |= as<Bytes>(as<Bytes>(indices) == i) & as<Bytes>(bytes)[i];
  return as<U32>(found);
#endif
}

/// The number of each lane's first byte in its segment.
BRAZEN_INLINE U32 lane_starts() { return (as<U32>(lane_numbers()) & 3U) * 4U; }

/// Byte `index` of each lane, as a number.
BRAZEN_INLINE U32 byte_of(U32 quad, int index) {
  if (index == 3) return quad >> 24;
  if (index != 0 && !kPortable) return shuffle_bytes(quad, lane_starts() + (0x80808000U + index));
  return (quad >> (8 * index)) & 0xffU;
}

/// Byte i of each lane is 0xff if its bit `first` + i * `gap` is set. The gap is 1 or 2, and the
/// four bits lie in one byte.
BRAZEN_INLINE U32 bits_to_bytes(U32 word, int first, int gap) {
  const uint32_t index = first / 8;
  const U32 pair = byte_of(word, index) | byte_of(word, index) << 8;
  const U32 copies = kPortable ? pair | pair << 16
                               : shuffle_bytes(word, in_every_byte(1) * (lane_starts() + index));
  const U32 wanted = ((gap == 1 ? 0x08040201U : 0x40100401U) << (first % 8)) + U32{};
  return as<U32>(as<Bytes>(copies & wanted) == as<Bytes>(wanted));
}

/// Replaces each byte, which must be under 16, by that entry of the table.
BRAZEN_INLINE U32 look_up(const uint8_t (&table)[16], U32 quad) {
#if defined(BRAZEN_PORTABLE) && defined(__aarch64__) && !defined(__clang__)
  return as<U32>(__builtin_shuffle(load<Bytes>(table), as<Bytes>(quad)));
#else
  return shuffle_bytes(broadcast_segment(table), quad);
#endif
}

/// Replaces each byte, as a fraction of 256, by its digit in base 3 at `place` after the point.
BRAZEN_INLINE U32 ternary_digits(U32 quad, int place) {
  using Signed = Vec<int8_t, 4 * kLanes>;
  // Comparisons are signed, and tripling leaves an offset of 128 as it is.
  auto rest = as<Bytes>(quad ^ in_every_byte(0x80));
  BRAZEN_UNROLL
  for (int i = 0; i < place; ++i) rest += rest + rest;
  const auto centred = as<Signed>(rest);
  if (kLanes < 16) return as<U32>(-(centred > -43) - (centred > 42));
  return as<U32>(centred > 42 ? Signed{} + 2 : centred > -43 ? Signed{} + 1 : Signed{});
}

/// The float16 in the low (0) or high (1) half of each lane.
BRAZEN_INLINE F32 half_of(U32 word, int index) {
  if (index == 1) word >>= 16;
  if (!kPortable) return from_float16(truncate(kLanes == 8 && index == 0 ? word & 0xffffU : word));
  const U32 magnitude = word & 0x7fffU;
  const U32 normal = (magnitude << 13) + ((127U - 15U) << 23);
  U32 bits = as<I32>(magnitude) < 0x400 ? as<U32>(to_float(magnitude) * 0x1p-24F) : normal;
  bits |= as<U32>(as<I32>(magnitude) >= 0x7c00) & 0x7f800000U;
  return as<F32>(bits | (word & 0x8000U) << 16);
}

/// The E4M3 float in byte `index` of each lane.
BRAZEN_INLINE F32 e4m3_of(U32 quad, int index) {
  // The arithmetic shift leaves the sign in place and the other bits under a float's.
  const U32 placed = as<U32>(as<I32>(quad << (24 - 8 * index)) >> 4);
  const U32 fields = placed & 0x07f00000U;
  const auto normal = as<F32>(fields + (120U << 23));
  // This undoes the leading one that a subnormal lacks, and exceeds `normal` for any other code.
  const F32 magnitude = min(normal, fma(normal, splat(2), splat(-0x1p-6F)));
  return as<F32>(as<U32>(magnitude) | (placed & 0x80000000U) | as<U32>(fields == 0x07f00000U));
}

}  // namespace brazen::cpu::BRAZEN_ISA
