#pragma once

// The int8 gemm's loops over panels and chunks, which take any microkernel.

#include "cpu/simd/quant/int8.h"

namespace brazen::cpu::BRAZEN_ISA {

// A tile's sums fill the registers, less what its codes and activations need.
inline constexpr int kTileVectors = kRegisters / 8;
inline constexpr int kPanelVectors = kPanelRows / kLanes;

/// What the tiles of one chunk share.
struct Chunk {
  int64_t steps;
  Prefetcher prefetcher;
  int64_t bytes_per_step;
  const std::byte* prefetch_end;

  /// Asks for one step's share of the next panel's weights, and of the next tile's activations,
  /// which this one is too short to wait for.
  template <int kStep, int kTokens>
  BRAZEN_INLINE void prefetch(const std::byte* packed, int64_t step) {
    if (prefetcher.next < prefetch_end) prefetcher.advance_streams(bytes_per_step);
    if constexpr (kTileVectors == kPanelVectors) {
      constexpr int64_t kShare = kTokens * sizeof(Int8Step<kStep>);
      prefetch_bytes<kL1>(packed + kTokens * chunk_bytes(kStep) + step * kShare, kShare);
    }
  }
};

/// Adds a chunk of kTileVectors vectors of rows by some tokens to `totals`, which has kPanelVectors
/// for each token.
using Tile = void (*)(const Unpacked* w, const std::byte* packed, F32* totals, Chunk& chunk);

struct Microkernel {
  int64_t tokens;  ///< The most that a tile takes.
  Tile (*tile_for)(const quant::Format& format, int64_t tokens);
  /// If not null, gets the first `steps` of unpacked weights ready for it.
  void (*prepare)(Unpacked& w, const Coding& coding, int64_t steps);
};

/// MatmulKernel::supports and MatmulKernel::multiply.
bool panels_support(const PackedMatrix& w, int64_t tokens);
void multiply_panels(const Microkernel& microkernel, const MatmulJob& job, int64_t first,
                     int64_t last);

}  // namespace brazen::cpu::BRAZEN_ISA
