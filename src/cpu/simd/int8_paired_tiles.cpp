// Tiles that trade multiplications for additions, by Winograd's identity for inner products:
//
//   w0 x0 + w1 x1 = (w0 + x1) (w1 + x0) - w0 w1 - x0 x1
//
// The last two terms belong to the weights alone and to the activations alone, so they are found
// once and not for each meeting. Two quads then take one vpdpbusd and two additions of bytes, which
// run on units that would be idle. All of it is in integers, so the sums are exactly the usual
// ones.

#include "cpu/simd/int8_tiles.h"

namespace brazen::cpu::BRAZEN_ISA {

#if BRAZEN_LANES == 16
namespace {

using Step = Int8Step<32>;
constexpr int kQuads = 8;
/// A step's first quads are multiplied as usual, which about evens out the two kinds of unit.
constexpr int kPlainQuads = 2;
/// With these added to the weights, w0 + x1 fits an unsigned byte and w1 + x0 a signed one.
constexpr int kFirstOffset = kLargestPairedActivation, kSecondOffset = -8;
static_assert(kLargestPairedCode + kFirstOffset + kLargestPairedActivation <= UINT8_MAX);
static_assert(kLargestPairedCode + kSecondOffset + kLargestPairedActivation <= INT8_MAX);
static_assert(kSecondOffset - kLargestPairedActivation >= INT8_MIN);

BRAZEN_INLINE U32 add_bytes(U32 a, U32 b) { return as<U32>(as<Bytes>(a) + as<Bytes>(b)); }
BRAZEN_INLINE U32 bytes_of(int value) { return in_every_byte(static_cast<uint8_t>(value)) + U32{}; }

/// Has the compiler put a value in a register here. Otherwise it puts off the work for sums until
/// it runs out of registers, and reads the weights again for each token.
BRAZEN_INLINE U32 in_register(U32 value) {
#ifndef BRAZEN_EMULATED
  asm volatile("" : "+v"(value));
#endif
  return value;
}

/// Half of a tile, which leaves registers for its totals.
constexpr int kVectors = kTileVectors / 2;
using Steps = Step[kSpan / 32];

/// Adds one quad of a step to the sums, or a pair of quads.
template <int kTokens>
BRAZEN_INLINE void add_quads(U32 (&sums)[kTokens][kVectors], const Unpacked* w, const Steps* x,
                             int64_t step, int64_t quad) {
  const bool paired = quad >= kPlainQuads;
  U32 w0[kVectors], w1[kVectors] = {};
  BRAZEN_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    w0[v] = in_register(w[v].quads[step * kQuads + quad]);
    if (paired) w1[v] = in_register(w[v].quads[step * kQuads + quad + 1]);
  }
  BRAZEN_UNROLL
  for (int token = 0; token < kTokens; ++token) {
    const int8_t* codes = x[token][step].codes + 4 * quad;
    const U32 x0 = broadcast_word(codes), x1 = paired ? broadcast_word(codes + 4) : U32{};
    BRAZEN_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const U32 left = add_bytes(w0[v], x1), right = add_bytes(w1[v], x0);
      sums[token][v] = in_register(add_quad_products(sums[token][v], left, right));
    }
  }
}

template <bool kBiased, int kTokens, bool kPrefetches>
BRAZEN_INLINE void multiply_half(const Unpacked* w, const std::byte* arranged, F32* totals,
                                 Span& span) {
  const auto* x = reinterpret_cast<const Steps*>(arranged);
  constexpr int kSums = kTokens * kVectors;
  F32 held[kSums];
  BRAZEN_UNROLL
  for (int i = 0; i < kSums; ++i) held[i] = totals[i / kVectors * kPanelVectors + i % kVectors];
#pragma GCC unroll 1
  for (int64_t step = 0, steps = span.steps; step < steps; ++step) {
    if (kPrefetches) span.prefetch<32, kTokens>(arranged, step);
    U32 sums[kTokens][kVectors];
    BRAZEN_UNROLL
    for (int i = 0; i < kSums; ++i) {
      const int token = i / kVectors, v = i % kVectors;
      sums[token][v] = broadcast_word(&x[token][step].start) - w[v].excess[step];
    }
    BRAZEN_UNROLL
    for (int quad = 0; quad < kQuads; ++quad) {
      if (quad < kPlainQuads || quad % 2 == 0) add_quads(sums, w, x, step, quad);
    }
    BRAZEN_UNROLL
    for (int i = 0; i < kSums; ++i) {
      const int token = i / kVectors, v = i % kVectors;
      held[i] = add_step<kBiased>(held[i], sums[token][v], w[v].factors[step], x[token][step]);
    }
  }
  BRAZEN_UNROLL
  for (int i = 0; i < kSums; ++i) totals[i / kVectors * kPanelVectors + i % kVectors] = held[i];
}

template <bool kBiased, int kTokens>
void multiply_paired_tile(const Unpacked* __restrict w, const std::byte* __restrict arranged,
                          F32* __restrict totals, Span& __restrict span) {
  multiply_half<kBiased, kTokens, true>(w, arranged, totals, span);
  multiply_half<kBiased, kTokens, false>(w + kVectors, arranged, totals + kVectors, span);
}

}  // namespace

Tile paired_tile_for(const Coding& coding, int64_t tokens) {
  constexpr int kFewest = kTileTokens - 1;
  static_assert(kFewestPairedTokens >= kFewest * kFewest);
  Tile tile = nullptr;
  visit_count<kTileTokens - kFewest + 1>(tokens - kFewest + 1, [&]<int kRank>() {
    constexpr int kTokens = kFewest + kRank - 1;
    tile =
        coding.biased ? multiply_paired_tile<true, kTokens> : multiply_paired_tile<false, kTokens>;
  });
  return tile;
}

void pair_weights(Unpacked& w, int64_t steps) {
  for (int64_t step = 0; step < steps; ++step) {
    U32* quads = w.quads + step * kQuads;
    U32 excess{};
    BRAZEN_UNROLL
    for (int quad = kPlainQuads; quad < kQuads; quad += 2) {
      quads[quad] = add_bytes(quads[quad], bytes_of(kFirstOffset));
      quads[quad + 1] = add_bytes(quads[quad + 1], bytes_of(kSecondOffset));
      excess = add_quad_products(excess, quads[quad], quads[quad + 1]);
    }
    w.excess[step] = excess;
  }
}

// With the offsets, it is (x1 + kFirstOffset) x0 + kSecondOffset x1 for each pair.
U32 excess_of_activations(const int8_t* codes) {
  const U32 quad = as<U32>(lane_numbers()) % unsigned{kQuads};
  I32 products[kQuads];
  for (int64_t i = 0; i < kQuads; ++i) {
    const auto x = load<U32>(codes + i * sizeof(U32));
    const U32 swapped = select(x, x, [](int lane) { return lane ^ 1; });
    const U32 factors =
        quad % 2U == 0U ? add_bytes(swapped, bytes_of(kFirstOffset)) : bytes_of(-kSecondOffset);
    const U32 found = add_quad_products(U32{}, quad < unsigned{kPlainQuads} ? U32{} : factors, x);
    products[i] = as<I32>(quad % 2U == 0U ? found : -found);
  }
  return as<U32>(fold_runs(products, [](I32 a, I32 b) { return a + b; }));
}
#endif

}  // namespace brazen::cpu::BRAZEN_ISA
