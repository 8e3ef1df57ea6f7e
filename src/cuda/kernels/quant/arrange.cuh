#pragma once

// Copies x to where tensor cores want it, so that weights can be used as they are stored.
//
// A sum may be taken in any order. In a matrix instruction lane l supplies the pairs at
// k = 2 * (l % 4) and 8 further, and here it takes them one after another from runs of its own. So
// the columns of x are shuffled to match. They are stored in panels of 64, each with a row for
// every token, in which the 16-byte piece c of a tile's row r lies at c ^ r % 8.

#include "cuda/kernels/quant/formats/formats.cuh"
#include "cuda/kernels/quant/tiles.cuh"

namespace brazen::cuda {

/// The first (0) or second (1) of the runs that `lane`, of four, takes from the eight of a step.
template <class D>
__forceinline__ unsigned run_of_lane(unsigned lane, unsigned which) {
  return (lane / D::kPartner * 2 + which) * D::kPartner + lane % D::kPartner;
}

/// Eight halves.
using Piece = uint4;

/// Zeros stand for those past the first `count`.
__forceinline__ Piece load_piece(const uint16_t* source, int count) {
  if (count <= 0) return {};
  if (count >= 8 && reinterpret_cast<uint64_t>(source) % 16 == 0)
    return *reinterpret_cast<const Piece*>(source);
  uint16_t values[8];
#pragma unroll
  for (int i = 0; i < 8; ++i) values[i] = i < count ? source[i] : 0;
  return bit_cast<Piece>(values);
}

/// The warp has a step's 256 columns in order, and gets them in the order of D's weights.
template <class D>
__forceinline__ Piece shuffled(Piece piece) {
  __shared__ Piece pieces[kTileThreads];
  const unsigned lane = threadIdx.x % kWarp;
  const auto* const step = reinterpret_cast<const uint16_t*>(pieces + threadIdx.x - lane);
  __syncwarp();
  pieces[threadIdx.x] = piece;
  __syncwarp();
  uint16_t values[8];
#pragma unroll
  for (int i = 0; i < 8; ++i)
    values[i] = step[kChunk * run_of_lane<D>(i / 2, lane / 16) + D::position(lane % 16 * 2 + i % 2)];
  return bit_cast<Piece>(values);
}

/// A warp takes 256 columns of a token in each turn. With `void` for D they keep their order.
template <class D>
__global__ void __launch_bounds__(kTileThreads)
    qmm_arrange(const __grid_constant__ ArrangeArgs args) {
  constexpr int kPieces = kPanelRowBytes / 16, kTurns = 4;
  const Tiling& tiling = args.tile.tiling;
  const Products& products = tiling.products;
  if (args.tile.starts_early) {
    await_inputs();
  } else {
    await_inputs_first();
  }
  if (blockIdx.y == 0) {
    for (int64_t i = thread_number(); i < args.arrivals; i += int64_t{gridDim.x} * kTileThreads)
      tiling.arrivals[i] = 0;
  }
  const int64_t number = thread_number() / kWarp;
  if (number >= products.count * products.m) return;
  const unsigned lane = threadIdx.x % kWarp;
  const Token token = token_at(tiling, number);
  const uint16_t* const x = x_row<uint16_t>(products, token);
  uint8_t* const place =
      args.tile.arranged + number * kPanelRowBytes + (lane ^ token.rank) % kPieces * 16;
  const int apart = gridDim.y * kArrangedPanels, panels = args.panels;
#pragma unroll 1
  for (int first = blockIdx.y * kArrangedPanels; first < panels; first += kTurns * apart) {
    Piece pieces[kTurns];
#pragma unroll
    for (int turn = 0; turn < kTurns && first + turn * apart < panels; ++turn) {
      const int at = (first + turn * apart) * kPanel + 8 * lane;
      pieces[turn] = load_piece(x + at, static_cast<int>(products.k) - at);
    }
#pragma unroll
    for (int turn = 0; turn < kTurns && first + turn * apart < panels; ++turn) {
      if constexpr (!kIs<D, void>) pieces[turn] = shuffled<D>(pieces[turn]);
      if (const int panel = first + turn * apart + lane / kPieces; panel < panels)
        *reinterpret_cast<Piece*>(place + panel * args.tile.panel_bytes) = pieces[turn];
    }
  }
}

}  // namespace brazen::cuda
