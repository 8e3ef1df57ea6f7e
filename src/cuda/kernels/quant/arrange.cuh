#pragma once

// Copies x to where tensor cores want it, so that weights can be used as they are stored.
//
// A sum may be taken in any order. In a matrix instruction lane l supplies the pairs at
// k = 2 * (l % 4) and 8 further, and here it takes them one after another from runs of its own. So
// the columns of x are shuffled to match. They are stored in panels of 64, each with a row for
// every token, in which the 16-byte piece c of a tile's row r lies at c ^ r % 8.

#include "cuda/kernels/quant/decoders.cuh"
#include "cuda/kernels/quant/tiles.cuh"

namespace brazen::cuda {

/// As `await_inputs`, but the next kernel starts only after the wait. So it may at once read
/// whatever was written before this one.
__forceinline__ void await_inputs_before_others() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

/// The first (0) or second (1) of the runs that `lane`, of four, takes from the eight of a step.
template <class D>
__forceinline__ unsigned run_of_lane(unsigned lane, unsigned which) {
  return (lane / D::kPartner * 2 + which) * D::kPartner + lane % D::kPartner;
}

/// A warp takes 256 columns of a token at a time. With `void` for D they keep their order.
template <class D>
__global__ void __launch_bounds__(kTileThreads)
    qmm_arrange(const __grid_constant__ ArrangeArgs args) {
  constexpr int kPieces = kPanelRowBytes / 16, kPanels = kWarp / kPieces;
  const Tiling& tiling = args.tile.tiling;
  const Products& products = tiling.products;
  await_inputs_before_others();
  if (blockIdx.y == 0) {
    for (int64_t i = thread_number(); i < args.arrivals; i += int64_t{gridDim.x} * kTileThreads)
      tiling.arrivals[i] = 0;
  }
  const int64_t number = thread_number() / kWarp;
  if (number >= products.count * products.m) return;
  const unsigned lane = threadIdx.x % kWarp;
  int sources[8];
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    if constexpr (kIs<D, void>) {
      sources[i] = 8 * lane + i;
    } else {
      sources[i] = kRun * run_of_lane<D>(i / 2, lane / 16) + D::position(lane % 16 * 2 + i % 2);
    }
  }
  const Token token = token_at(tiling, number);
  const uint16_t* const x = x_row<uint16_t>(products, token);
  uint8_t* const place =
      args.tile.arranged + number * kPanelRowBytes + (lane ^ token.rank) % kPieces * 16;
#pragma unroll 2
  for (int64_t first = blockIdx.y * kPanels; first < args.panels; first += gridDim.y * kPanels) {
    const uint16_t* const from = x + first * kPanel;
    const int length = min(products.k - first * kPanel, int64_t{kPanels * kPanel});
    Pack<uint16_t, 8> piece;
#pragma unroll
    for (int i = 0; i < 8; ++i) piece[i] = sources[i] < length ? __ldg(from + sources[i]) : 0;
    if (const int64_t panel = first + lane / kPieces; panel < args.panels)
      store_pack(reinterpret_cast<uint16_t*>(place + panel * args.tile.panel_bytes), piece);
  }
}

}  // namespace brazen::cuda
