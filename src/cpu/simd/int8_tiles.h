#pragma once

// What the tiles of a product with many tokens of int8 activations share.

#include "cpu/simd/int8_steps.h"
#include "cpu/simd/unpack.h"

namespace brazen::cpu::BRAZEN_ISA {

// A tile's sums fill the registers, less what its codes and activations need.
inline constexpr int kTileVectors = kRegisters / 8;
inline constexpr int kTileTokens = kLanes == 16 ? 6 : 4;
inline constexpr int kPanelVectors = kPanelRows / kLanes;

/// What the tiles of one span share.
struct Span {
  int64_t steps;
  Prefetcher prefetcher;
  int64_t prefetch_bytes;  ///< For each step.
  const std::byte* prefetch_end;

  /// Asks for one step's share of the next panel's weights, and of the next tile's activations,
  /// which this one is too short to wait for.
  template <int kStep, int kTokens>
  BRAZEN_INLINE void prefetch(const std::byte* arranged, int64_t step) {
    if (prefetcher.next < prefetch_end) prefetcher.advance_streams(prefetch_bytes);
    if constexpr (kTileVectors == kPanelVectors) {
      constexpr int64_t kShare = kTokens * sizeof(Int8Step<kStep>);
      const std::byte* next = arranged + kTokens * span_bytes(kStep) + step * kShare;
      for (int64_t at = 0; at < kShare; at += kCacheLine) __builtin_prefetch(next + at);
    }
  }
};

/// Adds a span of kTileVectors vectors of rows by some tokens to `totals`, which has kPanelVectors
/// for each token.
using Tile = void (*)(const Unpacked* w, const std::byte* arranged, F32* totals, Span& span);

#if BRAZEN_LANES == 16
// See int8_paired_tiles.cpp. These are for products of which `pairs_quads` holds.

/// The tile for kTileTokens tokens, or one fewer.
Tile paired_tile_for(const Coding& coding, int64_t tokens);
/// Gets the first `steps` of unpacked weights ready for it.
void pair_weights(Unpacked& w, int64_t steps);
/// What to take from the `start` of each of kLanes steps, whose codes these are.
U32 excess_of_activations(const int8_t* codes);
#endif

}  // namespace brazen::cpu::BRAZEN_ISA
