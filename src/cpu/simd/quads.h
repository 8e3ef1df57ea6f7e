#pragma once

// Arithmetic on quads: four bytes in each 32-bit lane.

#include "cpu/simd/vec.h"

// Loops over the codes of a block must unroll, so that every shift and offset is a constant.
#define BRAZEN_UNROLL _Pragma("GCC unroll 64")

namespace brazen::cpu::BRAZEN_ISA {

using Bytes = Vec<uint8_t, 4 * kLanes>;
using Pairs = Vec<int16_t, 2 * kLanes>;

constexpr uint32_t in_every_byte(uint32_t byte) { return byte * 0x01010101U; }

BRAZEN_INLINE U32 broadcast_word(const void* source) { return load<uint32_t>(source) + U32{}; }

/// Lane i is lane `source(i)` of `a` and `b` together.
template <class V, class Source>
BRAZEN_INLINE V select(V a, V b, Source /*source*/) {
  return [&]<int... kLane>(std::integer_sequence<int, kLane...>) {
    return __builtin_shufflevector(a, b, Source{}(kLane)...);
  }(std::make_integer_sequence<int, kLanes>());
}

/// Lane i of the result combines the `i`th run of kCount lanes in the vectors, which it overwrites.
template <int kCount, class Combine>
BRAZEN_INLINE I32 fold_runs(I32 (&vectors)[kCount], Combine combine) {
  constexpr int kRounds = std::countr_zero(unsigned{kCount});
  BRAZEN_UNROLL
  for (int round = 1; round <= kRounds; ++round) {
    BRAZEN_UNROLL
    for (int i = 0; i < kCount / 2; ++i) {
      if (i == kCount >> round) break;
      const I32 a = vectors[2 * i], b = vectors[2 * i + 1];
      vectors[i] = combine(select(a, b, [](int lane) { return 2 * lane; }),
                           select(a, b, [](int lane) { return 2 * lane + 1; }));
    }
  }
  return vectors[0];
}

/// Takes bits [from, from + count) of each byte to [to, to + count), and clears the others.
BRAZEN_INLINE U32 move_bits(U32 quad, int from, int count, int to = 0) {
  return (from >= to ? quad >> (from - to) : quad << (to - from)) &
         in_every_byte(((1U << count) - 1) << to);
}

#ifndef BRAZEN_PORTABLE
/// Within each 16 bytes, byte i becomes byte `indices[i]`, which is under 16, or zero if that is
/// 128 or more.
BRAZEN_INLINE U32 shuffle_bytes(U32 bytes, U32 indices) {
#if BRAZEN_LANES == 16
  return as<U32>(_mm512_shuffle_epi8(as<__m512i>(bytes), as<__m512i>(indices)));
#elif BRAZEN_LANES == 8
  return as<U32>(_mm256_shuffle_epi8(as<__m256i>(bytes), as<__m256i>(indices)));
#else
  return as<U32>(vqtbl1q_u8(as<uint8x16_t>(bytes), as<uint8x16_t>(indices)));
#endif
}

/// The 16 bytes at `source`, over and over.
BRAZEN_INLINE U32 broadcast_piece(const void* source) {
#if BRAZEN_LANES == 16
  return as<U32>(_mm512_broadcast_i32x4(load<__m128i>(source)));
#elif BRAZEN_LANES == 8
  return as<U32>(_mm256_broadcastsi128_si256(load<__m128i>(source)));
#else
  return load<U32>(source);
#endif
}

/// The number of each lane's first byte among its 16.
BRAZEN_INLINE U32 lane_starts() { return (as<U32>(lane_numbers()) & 3U) * 4U; }
#endif

/// Byte `index` of each lane, as a number.
BRAZEN_INLINE U32 byte_of(U32 quad, int index) {
  if (index == 3) return quad >> 24;
#ifndef BRAZEN_PORTABLE
  if (index != 0) return shuffle_bytes(quad, lane_starts() + (0x80808000U + index));
#endif
  return (quad >> (8 * index)) & 0xffU;
}

/// Byte `index` of each lane, in all four of its bytes.
BRAZEN_INLINE U32 spread_byte(U32 quad, int index) {
#ifndef BRAZEN_PORTABLE
  return shuffle_bytes(quad, in_every_byte(1) * (lane_starts() + static_cast<uint32_t>(index)));
#else
  const U32 pair = byte_of(quad, index) | byte_of(quad, index) << 8;
  return pair | pair << 16;
#endif
}

/// Replaces each byte, which must be under 16, by that entry of the table.
BRAZEN_INLINE U32 look_up(const uint8_t (&table)[16], U32 quad) {
#ifndef BRAZEN_PORTABLE
  return shuffle_bytes(broadcast_piece(table), quad);
#elif defined(__aarch64__) && !defined(__clang__)
  return as<U32>(__builtin_shuffle(load<Bytes>(table), as<Bytes>(quad)));
#else
  // Without a byte shuffle, each entry is put where its index is.
  Bytes found{};
  BRAZEN_UNROLL
  for (uint8_t i = 0; i < 16; ++i) found |= as<Bytes>(as<Bytes>(quad) == i) & table[i];
  return as<U32>(found);
#endif
}

BRAZEN_INLINE F32 to_float(U32 integers) { return __builtin_convertvector(as<I32>(integers), F32); }

/// The float16 in the low (0) or high (1) half of each lane.
BRAZEN_INLINE F32 half_of(U32 word, int index) {
  if (index == 1) word >>= 16;
#if BRAZEN_LANES == 16
  return _mm512_cvtph_ps(_mm512_cvtepi32_epi16(as<__m512i>(word)));
#elif BRAZEN_LANES == 8
  const auto halves = as<__m256i>(index == 1 ? word : word & 0xffffU);
  return _mm256_cvtph_ps(
      _mm_packus_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1)));
#elif defined(BRAZEN_NEON)
  return as<F32>(vcvt_f32_f16(as<float16x4_t>(vmovn_u32(as<uint32x4_t>(word)))));
#else
  const U32 magnitude = word & 0x7fffU;
  const U32 normal = (magnitude << 13) + ((127U - 15U) << 23);
  U32 bits = as<I32>(magnitude) < 0x400 ? as<U32>(to_float(magnitude) * 0x1p-24F) : normal;
  bits |= as<U32>(as<I32>(magnitude) >= 0x7c00) & 0x7f800000U;
  return as<F32>(bits | (word & 0x8000U) << 16);
#endif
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

/// Stops the compiler from regrouping a chain of sums into a tree, whose terms would not fit in the
/// registers.
BRAZEN_INLINE U32 in_order(U32 sum) {
#if defined(__x86_64__) && !defined(BRAZEN_EMULATED)
  asm("" : "+v"(sum));
#endif
  return sum;
}

#if BRAZEN_LANES == 16
/// Adds to each lane the four products of its unsigned codes and signed activations.
BRAZEN_INLINE U32 add_quad_products(U32 sums, U32 codes, U32 x) {
#ifdef BRAZEN_EMULATED
  return as<U32>(_mm512_dpbusd_epi32(as<__m512i>(sums), as<__m512i>(codes), as<__m512i>(x)));
#else
  // With the intrinsic, GCC copies the sums to another register and back around each use.
  asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(codes), "v"(x));
  return sums;
#endif
}
#endif

/// Adds up the products of quads of unsigned codes, none above `kLargest`, with quads of signed
/// activations, none of which is -128.
///
/// Start from zero, `add` at most `kRun` quads, and `flush` into 32-bit sums. `add` takes quad
/// number `quad` of the activations at `x`, which are a multiple of 16. `add_once` is the same, for
/// activations that meet only one vector of codes.
template <int kLargest>
struct QuadDot {
#if BRAZEN_LANES == 16
  /// Whether `add` works on 32-bit sums, which then need no flushing.
  static constexpr bool kDirect = true;
  /// The products are of the codes less this.
  static constexpr int kCentre = 0;
  static constexpr int kRun = 64;

  BRAZEN_INLINE static U32 add(U32 sums, U32 codes, const int8_t* x, int quad) {
    return add_quad_products(sums, codes, broadcast_word(x + 4 * quad));
  }
#elif defined(BRAZEN_NEON)
  // Both sides of a dot product are signed, so codes that use their top bit are centred.
  static constexpr bool kDirect = true;
  static constexpr int kCentre = kLargest > 127 ? 128 : 0;
  static constexpr int kRun = 64;

  BRAZEN_INLINE static U32 add(U32 sums, U32 codes, const int8_t* x, int quad) {
    const auto before = as<int32x4_t>(sums);
    const auto left = as<int8x16_t>(codes ^ in_every_byte(kCentre));
    // One load serves four quads. Callers unroll their loops, which leaves one case.
    const auto four = load<int8x16_t>(x + quad / 4 * 16);
    if (quad % 4 == 0) return as<U32>(vdotq_laneq_s32(before, left, four, 0));
    if (quad % 4 == 1) return as<U32>(vdotq_laneq_s32(before, left, four, 1));
    if (quad % 4 == 2) return as<U32>(vdotq_laneq_s32(before, left, four, 2));
    return as<U32>(vdotq_laneq_s32(before, left, four, 3));
  }
#else
  // Products are summed in pairs, in 16 bits. Two of the widest codes fit only when centred.
  static constexpr bool kDirect = false;
  static constexpr int kCentre = kLargest > 128 ? 128 : 0;
  static constexpr int kRun =
      std::bit_floor(32767U / (2 * 127 * (kLargest > 128 ? 128 : kLargest)));

  BRAZEN_INLINE static U32 add(U32 sums, U32 codes, const int8_t* x, int quad) {
    return add(sums, codes, broadcast_word(x + 4 * quad));
  }
  /// Takes a quad of activations for each lane.
  BRAZEN_INLINE static U32 add(U32 sums, U32 codes, U32 x) {
    if (kCentre != 0) codes ^= in_every_byte(0x80);
#if BRAZEN_LANES == 8
    const auto left = as<__m256i>(codes);
    const auto right = as<__m256i>(x);
    const auto products = as<Pairs>(
        kCentre != 0 ? _mm256_maddubs_epi16(_mm256_abs_epi8(left), _mm256_sign_epi8(right, left))
                     : _mm256_maddubs_epi16(left, right));
#else
    const auto low_bytes = [](U32 quad) { return as<Pairs>(quad << 8 & 0xff00ff00U) >> 8; };
    const Pairs products =
        (kCentre != 0 ? low_bytes(codes) : as<Pairs>(codes) & 0xff) * low_bytes(x) +
        (as<Pairs>(codes) >> 8) * (as<Pairs>(x) >> 8);
#endif
    sums = as<U32>(as<Pairs>(sums) + products);
    return kRun > 2 ? in_order(sums) : sums;
  }
#endif

  BRAZEN_INLINE static U32 add_once(U32 sums, U32 codes, const int8_t* x, int quad) {
#if BRAZEN_LANES == 16 && !defined(BRAZEN_EMULATED)
    // The instruction does the broadcast.
    asm("vpdpbusd %2%{1to16%}, %1, %0"
        : "+v"(sums)
        : "v"(codes), "m"(*reinterpret_cast<const int8_t (*)[4]>(x + 4 * quad)));
    return sums;
#else
    return add(sums, codes, x, quad);
#endif
  }

  BRAZEN_INLINE static U32 flush(U32 total, U32 sums) {
#if BRAZEN_LANES == 16 || defined(BRAZEN_NEON)
    return total + sums;
#elif BRAZEN_LANES == 8
    return total + as<U32>(_mm256_madd_epi16(as<__m256i>(sums), _mm256_set1_epi16(1)));
#else
    return total + as<U32>((as<I32>(sums << 16) >> 16) + (as<I32>(sums) >> 16));
#endif
  }
};

}  // namespace brazen::cpu::BRAZEN_ISA
