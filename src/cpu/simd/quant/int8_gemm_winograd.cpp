// A gemm microkernel that trades multiplications for additions, by Winograd's identity for inner
// products:
//
//   w0 x0 + w1 x1 = (w0 + x1) (w1 + x0) - w0 w1 - x0 x1
//
// The last two terms belong to the weights alone and to the activations alone, so they are found
// once and not for each meeting. Two quads then take one vpdpbusd and two additions of bytes, which
// run on units that would be idle. All of it is in integers, so the sums are exactly the usual
// ones.

#if defined(BRAZEN_VNNI) && BRAZEN_LANES == 16
#include "cpu/simd/quant/dot.h"
#include "cpu/simd/quant/int8_panels.h"

namespace brazen::cpu::BRAZEN_LEVEL {
namespace {

using Step = Int8Step<32>;
constexpr int kQuads = 8, kTileTokens = 6;
using Vnni = Dot<0, kQuads>;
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
using Steps = Step[kChunk / 32];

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
  for_each_register<kTokens, kVectors>([&](int token, int v) BRAZEN_INLINE_LAMBDA {
    const int8_t* codes = x[token][step].codes + 4 * quad;
    const U32 x0 = broadcast_word(codes), x1 = paired ? broadcast_word(codes + 4) : U32{};
    sums[token][v] =
        in_register(Vnni::add(sums[token][v], add_bytes(w0[v], x1), add_bytes(w1[v], x0)));
  });
}

template <bool kBiased, int kTokens, bool kPrefetches>
BRAZEN_INLINE void multiply_half(const Unpacked* w, const std::byte* packed, F32* totals,
                                 Chunk& chunk) {
  const auto* x = reinterpret_cast<const Steps*>(packed);
  const auto for_each_sum = [](const auto& body) BRAZEN_INLINE_LAMBDA {
    for_each_register<kTokens, kVectors>(body);
  };
  F32 held[kTokens][kVectors];
  for_each_sum([&](int t, int v) { held[t][v] = totals[t * kPanelVectors + v]; });
#pragma GCC unroll 1
  for (int64_t step = 0, steps = chunk.steps; step < steps; ++step) {
    if (kPrefetches) chunk.prefetch<32, kTokens>(packed, step);
    U32 sums[kTokens][kVectors];
    for_each_sum(
        [&](int t, int v) { sums[t][v] = broadcast_word(&x[t][step].start) - w[v].excess[step]; });
    BRAZEN_UNROLL
    for (int quad = 0; quad < kQuads; ++quad) {
      if (quad < kPlainQuads || quad % 2 == 0) add_quads(sums, w, x, step, quad);
    }
    for_each_sum([&](int t, int v) {
      held[t][v] = add_step<kBiased>(held[t][v], sums[t][v], w[v].steps[step], x[t][step]);
    });
  }
  for_each_sum([&](int t, int v) { totals[t * kPanelVectors + v] = held[t][v]; });
}

template <bool kBiased, int kTokens>
void multiply_tile(const Unpacked* __restrict w, const std::byte* __restrict packed,
                   F32* __restrict totals, Chunk& __restrict chunk) {
  multiply_half<kBiased, kTokens, true>(w, packed, totals, chunk);
  multiply_half<kBiased, kTokens, false>(w + kVectors, packed, totals + kVectors, chunk);
}

/// With this number squared, or more, tokens divide into tiles that are full or one short.
constexpr int kFewestInTile = kTileTokens - 1;

Tile tile_for(const quant::Format& format, int64_t tokens) {
  return visit_count<kFewestInTile, kTileTokens>(tokens, [&]<int kTokens>() {
    return unpacker_for(format).coding.biased ? multiply_tile<true, kTokens>
                                              : multiply_tile<false, kTokens>;
  });
}

void pair_weights(Unpacked& w, const Coding& /*coding*/, int64_t steps) {
  for (int64_t step = 0; step < steps; ++step) {
    U32* quads = w.quads + step * kQuads;
    U32 excess{};
    BRAZEN_UNROLL
    for (int quad = kPlainQuads; quad < kQuads; quad += 2) {
      quads[quad] = add_bytes(quads[quad], bytes_of(kFirstOffset));
      quads[quad + 1] = add_bytes(quads[quad + 1], bytes_of(kSecondOffset));
      excess = Vnni::add(excess, quads[quad], quads[quad + 1]);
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
    const U32 factors = quad % 2U == 0U ? add_bytes(swap_lanes<1>(x), bytes_of(kFirstOffset))
                                        : bytes_of(-kSecondOffset);
    const U32 found = Vnni::add(U32{}, quad < unsigned{kPlainQuads} ? U32{} : factors, x);
    products[i] = as<I32>(quad % 2U == 0U ? found : -found);
  }
  // Each vector held two steps.
  const auto sums = as<U32>(fold_each<kQuads>(products, kAdd));
  return shuffle(sums, sums, [](int step) { return step % 2 * kQuads + step / 2; });
}

bool supports(const PackedMatrix& w, int64_t tokens) {
  return tokens >= kFewestInTile * kFewestInTile && can_pair(unpacker_for(*w.format).coding);
}

void pack(const MatmulJob& job, int64_t first, int64_t last) {
  pack_int8(job, first, last, 0, excess_of_activations);
}

void multiply(const MatmulJob& job, int64_t first, int64_t last) {
  multiply_panels({kTileTokens, tile_for, pair_weights}, job, first, last);
}

}  // namespace

constinit const MatmulKernel int8_gemm_winograd{supports, OutlierLists::token_bytes, pack,
                                                multiply};

}  // namespace brazen::cpu::BRAZEN_LEVEL
#endif
