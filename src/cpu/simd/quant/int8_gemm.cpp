// The gemm's microkernel of dot products.

#include "cpu/simd/quant/dot.h"
#include "cpu/simd/quant/int8_panels.h"

namespace brazen::cpu::BRAZEN_LEVEL {
namespace {

/// Sums in 16 bits need registers for their products, and NEON for its activations.
constexpr int kTileTokens = kWideSums && kLanes > 4 ? 6 : 4;

template <class Dot, int kStep, bool kBiased, int kTokens>
void multiply_tile(const Unpacked* __restrict w, const std::byte* __restrict packed,
                   F32* __restrict totals, Chunk& __restrict chunk) {
  constexpr int kQuads = kStep / 4;
  const auto* x = reinterpret_cast<const Int8Step<kStep>(*)[kChunk / kStep]>(packed);
#pragma GCC unroll 1
  for (int64_t step = 0; step < chunk.steps; ++step) {
    chunk.prefetch<kStep, kTokens>(packed, step);
    U32 sums[kTokens][kTileVectors];
    const auto codes = [&](int v, int quad) { return w[v].quads[step * kQuads + quad]; };
    sum_step<Dot, kQuads>(sums, codes, [&](int token) -> auto& { return x[token][step]; });
    for_each_register<kTileVectors, kTokens>([&](int v, int token) BRAZEN_INLINE_LAMBDA {
      F32& total = totals[token * kPanelVectors + v];
      total = add_step<kBiased>(total, sums[token][v], w[v].steps[step], x[token][step]);
    });
    // The totals stay in memory: there are no registers left for them.
    asm volatile("" ::: "memory");
  }
}

Tile tile_for(const quant::Format& format, int64_t tokens) {
  return visit_decoder(format, [&]<class Decoder>() {
    return visit_count<2, kTileTokens>(tokens, []<int kTokens>() -> Tile {
      constexpr Coding kCoding = Decoder::kCoding;
      return multiply_tile<DotFor<Decoder>, kCoding.step, kCoding.biased, kTokens>;
    });
  });
}

void multiply(const MatmulJob& job, int64_t first, int64_t last) {
  multiply_panels({kTileTokens, tile_for, nullptr}, job, first, last);
}

}  // namespace

constinit const MatmulKernel int8_gemm{panels_support, OutlierLists::token_bytes, pack_for_dot,
                                       multiply};

}  // namespace brazen::cpu::BRAZEN_LEVEL
