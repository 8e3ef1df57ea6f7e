// The gemm's microkernel for Arm's smmla, which does the work of two sdot: it multiplies eight
// values of two tokens by those of two rows.
//
//   x      | token 0: 8 bytes | token 1: 8 bytes |
//   w      | row 0:   8 bytes | row 1:   8 bytes |
//   sums   | t0 r0 | t0 r1 | t1 r0 | t1 r1 |

#ifdef BRAZEN_I8MM
#include "cpu/simd/quant/dot.h"
#include "cpu/simd/quant/int8_panels.h"

namespace brazen::cpu::BRAZEN_LEVEL {
namespace {

constexpr int kTileTokens = 4;

/// The first halves of two vectors, and their second halves.
BRAZEN_INLINE Pair<U32> swap_halves(U32 a, U32 b) {
  exchange<2>(a, b);
  return {a, b};
}

BRAZEN_INLINE U32 add_products(U32 sums, U32 x, U32 w) {
  return as<U32>(vmmlaq_s32(as<int32x4_t>(sums), as<int8x16_t>(x), as<int8x16_t>(w)));
}

/// Turns each two quads of four rows into eight signed codes of rows 0 and 1, and of rows 2 and 3.
void pair_rows(Unpacked& w, const Coding& coding, int64_t steps) {
  const uint32_t centre = in_every_byte(centre_of(coding));
  for (U32* quads = w.quads; quads < w.quads + steps * coding.step / 4; quads += 2) {
    const Pair<F32> rows = interleave(as<F32>(quads[0] ^ centre), as<F32>(quads[1] ^ centre));
    quads[0] = as<U32>(rows.first);
    quads[1] = as<U32>(rows.second);
  }
}

template <int kStep, bool kBiased, int kTokens>
void multiply_tile(const Unpacked* __restrict w, const std::byte* __restrict packed,
                   F32* __restrict totals, Chunk& __restrict chunk) {
  constexpr int kPairs = (kTokens + 1) / 2;
  const auto* steps = reinterpret_cast<const Int8Step<kStep>(*)[kChunk / kStep]>(packed);
#pragma GCC unroll 1
  for (int64_t step = 0; step < chunk.steps; ++step) {
    chunk.prefetch<kStep, kTokens>(packed, step);
    // A last token without a partner pairs with itself.
    const auto x = [&](int token) -> auto& { return steps[least(token, kTokens - 1)][step]; };
    U32 sums[kPairs][2 * kTileVectors];
    for_each_register<kPairs, 2 * kTileVectors>([&](int pair, int rows) BRAZEN_INLINE_LAMBDA {
      const uint32_t first = x(2 * pair).start, second = x(2 * pair + 1).start;
      sums[pair][rows] = U32{first, first, second, second};
    });
    BRAZEN_UNROLL
    for (int at = 0; at < kStep; at += kSegment) {
      for_each_register<2 * kTileVectors, kPairs>([&](int rows, int pair) BRAZEN_INLINE_LAMBDA {
        const auto [early, late] =
            swap_halves(load<U32>(x(2 * pair).codes + at), load<U32>(x(2 * pair + 1).codes + at));
        const U32* codes = w[rows / 2].quads + step * (kStep / 4) + at / 4 + rows % 2;
        U32& sum = sums[pair][rows];
        sum = add_products(add_products(sum, early, codes[0]), late, codes[2]);
      });
    }
    for_each_register<kTileVectors, kTokens>([&](int v, int token) BRAZEN_INLINE_LAMBDA {
      const Pair<U32> tokens = swap_halves(sums[token / 2][2 * v], sums[token / 2][2 * v + 1]);
      F32& total = totals[token * kPanelVectors + v];
      total = add_step<kBiased>(total, token % 2 == 0 ? tokens.first : tokens.second,
                                w[v].steps[step], x(token));
    });
    // The totals stay in memory: there are no registers left for them.
    asm volatile("" ::: "memory");
  }
}

Tile tile_for(const quant::Format& format, int64_t tokens) {
  return visit_decoder(format, [&]<class Decoder>() {
    return visit_count<2, kTileTokens>(tokens, []<int kTokens>() -> Tile {
      return multiply_tile<Decoder::kCoding.step, Decoder::kCoding.biased, kTokens>;
    });
  });
}

void multiply(const MatmulJob& job, int64_t first, int64_t last) {
  multiply_panels({kTileTokens, tile_for, pair_rows}, job, first, last);
}

}  // namespace

constinit const MatmulKernel int8_gemm{panels_support, OutlierLists::token_bytes, pack_for_dot,
                                       multiply};

}  // namespace brazen::cpu::BRAZEN_LEVEL
#endif
