#pragma once

// The int8 dot product of each instruction set, and the microkernel that all int8 products share.
//
// These, and the kernels that use them, are in the namespace of BRAZEN_LEVEL. A level that adds
// only products takes everything else, compiled once, from its base, which is BRAZEN_ISA.

#include "cpu/simd/quant/int8.h"

namespace brazen::cpu::BRAZEN_LEVEL {

using namespace BRAZEN_ISA;

/// Whether the instruction adds four products straight to 32 bits. If not, it adds pairs in 16.
#if defined(BRAZEN_VNNI) || defined(BRAZEN_NEON)
inline constexpr bool kWideSums = true;
#else
inline constexpr bool kWideSums = false;
#endif

/// What is taken from codes before they are multiplied. NEON's are signed, and in 16 bits two of
/// the widest products fit only when centred.
constexpr int centre_of([[maybe_unused]] const Coding& coding) {
#ifdef BRAZEN_VNNI
  return 0;
#else
  return coding.largest > 127 ? 128 : 0;
#endif
}

/// MatmulKernel::pack, for a kernel that adds nothing else to its sums.
inline void pack_for_dot(const MatmulJob& job, int64_t first, int64_t last) {
  pack_int8(job, first, last, centre_of(unpacker_for(*job.w->format).coding), nullptr);
}

/// How many quads of a step can be added up before their sums must be widened.
constexpr int depth_of(const Coding& coding) {
  const unsigned fitting = INT16_MAX / (2 * INT8_MAX * least(coding.largest, 128));
  return kWideSums ? coding.step / 4 : least(coding.step / 4, std::bit_floor(fitting));
}

/// Stops the compiler from regrouping a chain of sums into a tree, whose terms would not fit in the
/// registers.
BRAZEN_INLINE U32 in_order(U32 sum) {
#if defined(__x86_64__) && !defined(BRAZEN_EMULATED)
  asm("" : "+v"(sum));
#endif
  return sum;
}

/// Multiplies quads of unsigned codes, less kCentre, by quads of signed activations, none of which
/// is -128. Formats for which these numbers are the same share their microkernels.
template <int kCentre, int kQuadsAtOnce>
struct Dot {
  static constexpr int kDepth = kQuadsAtOnce;

#ifndef BRAZEN_NEON
  /// Takes a quad of activations for each lane.
  BRAZEN_INLINE static U32 add(U32 sums, U32 codes, U32 x) {
#if defined(BRAZEN_VNNI) && defined(BRAZEN_EMULATED)
    return as<U32>(BRAZEN_AVX(dpbusd_epi32)(native(sums), native(codes), native(x)));
#elif defined(BRAZEN_VNNI)
    // With the intrinsic, GCC copies the sums to another register and back around each use.
    if constexpr (kLanes == 16) asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(codes), "v"(x));
    if constexpr (kLanes == 8) asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(codes), "x"(x));
    return sums;
#else
    if (kCentre != 0) codes ^= in_every_byte(0x80);
#ifdef BRAZEN_AVX
    const auto left = native(codes), right = native(x);
    const auto products = as<Shorts>(
        kCentre != 0 ? _mm256_maddubs_epi16(_mm256_abs_epi8(left), _mm256_sign_epi8(right, left))
                     : _mm256_maddubs_epi16(left, right));
#else
    const auto low_bytes = [](U32 quad) { return as<Shorts>(quad << 8 & 0xff00ff00U) >> 8; };
    const Shorts products =
        (kCentre != 0 ? low_bytes(codes) : as<Shorts>(codes) & 0xff) * low_bytes(x) +
        (as<Shorts>(codes) >> 8) * (as<Shorts>(x) >> 8);
#endif
    sums = as<U32>(as<Shorts>(sums) + products);
    return kDepth > 2 ? in_order(sums) : sums;
#endif
  }
#endif

  /// Takes quad number `quad` of the activations at `x`, which are a multiple of 16, for every
  /// lane. With `kOnce`, those meet no other codes.
  template <bool kOnce>
  BRAZEN_INLINE static U32 add(U32 sums, U32 codes, const int8_t* x, int quad) {
#ifdef BRAZEN_NEON
    const auto before = as<int32x4_t>(sums);
    const auto left = as<int8x16_t>(codes ^ in_every_byte(kCentre));
    // One load serves four quads. Callers unroll their loops, which leaves one case.
    const auto four = load<int8x16_t>(x + quad / 4 * 16);
    if (quad % 4 == 0) return as<U32>(vdotq_laneq_s32(before, left, four, 0));
    if (quad % 4 == 1) return as<U32>(vdotq_laneq_s32(before, left, four, 1));
    if (quad % 4 == 2) return as<U32>(vdotq_laneq_s32(before, left, four, 2));
    return as<U32>(vdotq_laneq_s32(before, left, four, 3));
#else
#if BRAZEN_LANES == 16 && !defined(BRAZEN_EMULATED)
    if constexpr (kOnce) {
      // The instruction does the broadcast.
      asm("vpdpbusd %2%{1to16%}, %1, %0"
          : "+v"(sums)
          : "v"(codes), "m"(*reinterpret_cast<const int8_t (*)[4]>(x + 4 * quad)));
      return sums;
    }
#endif
    return add(sums, codes, broadcast_word(x + 4 * quad));
#endif
  }

  /// Gives 32-bit sums from those of at most kDepth quads.
  BRAZEN_INLINE static U32 widen(U32 sums) {
    if constexpr (kWideSums) return sums;
#if BRAZEN_LANES == 8
    return as<U32>(_mm256_madd_epi16(native(sums), _mm256_set1_epi16(1)));
#else
    return as<U32>((as<I32>(sums << 16) >> 16) + (as<I32>(sums) >> 16));
#endif
  }
};

template <class Decoder>
using DotFor = Dot<centre_of(Decoder::kCoding), depth_of(Decoder::kCoding)>;

/// The integer sums of one step of kQuads quads, for kVectors groups of rows by kTokens tokens.
/// `codes(v, quad)` gives the weights, and `x(token)` an Int8Step. With `kPlainStart`, its `start`
/// is known to be kRounder32, which saves a load.
template <class Dot, int kQuads, bool kPlainStart = false, int kTokens, int kVectors, class Codes,
          class X>
BRAZEN_INLINE void sum_step(U32 (&sums)[kTokens][kVectors], const Codes& codes, const X& x) {
  const auto for_each_sum = [](const auto& body) BRAZEN_INLINE_LAMBDA {
    for_each_register<kTokens, kVectors>(body);
  };
  // Where registers are short, the 32-bit sums are not live until they must be.
  constexpr bool kStartsFirst = kWideSums || kVectors == 1;
  const auto start = [&](int t) BRAZEN_INLINE_LAMBDA {
    return kPlainStart ? as<U32>(splat(kRounder32)) : broadcast_word(&x(t).start);
  };
  for_each_sum([&](int t, int v) { sums[t][v] = kStartsFirst ? start(t) : U32{}; });
  BRAZEN_UNROLL
  for (int first = 0; first < kQuads; first += Dot::kDepth) {
    if constexpr (!kStartsFirst && Dot::kDepth <= 2) {
      // So few quads are widened at once, so that the registers can hold the 32-bit sums.
      for_each_sum([&](int t, int v) {
        U32 part{};
        for (int quad = first; quad < first + Dot::kDepth; ++quad)
          part = Dot::template add<false>(part, codes(v, quad), x(t).codes, quad);
        sums[t][v] = in_order(sums[t][v] + Dot::widen(part));
      });
    } else {
      U32 parts[kTokens][kVectors];
      for_each_sum([&](int t, int v) { parts[t][v] = kWideSums ? sums[t][v] : U32{}; });
      BRAZEN_UNROLL
      for (int quad = first; quad < first + Dot::kDepth; ++quad) {
        // One group's codes come from a decoder, which should run once for all the tokens.
        const U32 only = kVectors == 1 ? codes(0, quad) : U32{};
        for_each_sum([&](int t, int v) BRAZEN_INLINE_LAMBDA {
          parts[t][v] = Dot::template add<kVectors == 1>(
              parts[t][v], kVectors == 1 ? only : codes(v, quad), x(t).codes, quad);
        });
      }
      for_each_sum([&](int t, int v) {
        sums[t][v] = kWideSums ? parts[t][v] : sums[t][v] + Dot::widen(parts[t][v]);
      });
    }
  }
  if (!kStartsFirst) for_each_sum([&](int t, int v) { sums[t][v] += start(t); });
}

}  // namespace brazen::cpu::BRAZEN_LEVEL
