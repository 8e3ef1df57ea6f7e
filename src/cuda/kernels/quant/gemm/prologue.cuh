#pragma once

// Copies x to where tensor cores want it, so that weights can be used as they are stored.
//
// A sum may be taken in any order. In an MMA, lane l supplies the pairs at k = 2 * (l % 4) and 8
// further, and here it takes them one after another from chunks of its own. So the columns of x are
// permuted to match. They are stored as [panel][token][64 columns], with the 128-byte swizzle.

#include "cuda/kernels/quant/formats/formats.cuh"
#include "cuda/kernels/quant/gemm/tile.cuh"

namespace brazen::cuda {

/// The first (0) or second (1) of the chunks that `lane`, of four, takes from the eight of a step.
template <class D>
__forceinline__ unsigned chunk_of_lane(unsigned lane, unsigned which) {
  return (lane / D::kPartner * 2 + which) * D::kPartner + lane % D::kPartner;
}

/// Eight halves, with zeros for those past the first `count`.
__forceinline__ uint4 load_halves(const uint16_t* source, int count) {
  if (count <= 0) return {};
  if (count >= 8 && is_aligned<16>(source)) return *reinterpret_cast<const uint4*>(source);
  uint16_t values[8];
#pragma unroll
  for (int i = 0; i < 8; ++i) values[i] = i < count ? source[i] : 0;
  return bit_cast<uint4>(values);
}

/// The warp has a step's 256 columns in order, and gets them in the order of D's weights.
template <class D>
__forceinline__ uint4 permute_columns(uint4 halves) {
  __shared__ uint4 staged[kGemmThreads];
  const unsigned lane = threadIdx.x % kWarp;
  const auto* const step = reinterpret_cast<const uint16_t*>(staged + threadIdx.x - lane);
  __syncwarp();
  staged[threadIdx.x] = halves;
  __syncwarp();
  uint16_t values[8];
#pragma unroll
  for (int i = 0; i < 8; ++i)
    values[i] =
        step[kChunk * chunk_of_lane<D>(i / 2, lane / 16) + D::position(lane % 16 * 2 + i % 2)];
  return bit_cast<uint4>(values);
}

/// A warp takes one token, 256 columns at a time. With `void` for D they keep their order.
template <class D>
__global__ void __launch_bounds__(kGemmThreads)
    gemm_prologue(const __grid_constant__ QuantGemmArgs args) {
  constexpr int kPanelLanes = kWarp / kWarpPanels, kInFlight = 4;
  const Products& products = args.products;
  args.starts_early ? await_inputs() : await_inputs_first();
  const int64_t number = thread_number() / kWarp;
  if (number >= products.count * products.m) return;
  const unsigned lane = threadIdx.x % kWarp;
  const Token token(args, number);
  const uint16_t* const x = token.x<uint16_t>(products);
  // A tile starts on a rank that is a multiple of 8, so the rank gives the swizzle.
  uint8_t* const place =
      args.panels + number * kPanelRowBytes + (lane ^ token.rank) % kPanelLanes * 16;
  const int apart = gridDim.y * kWarpPanels, panels = args.panel_count;
#pragma unroll 1
  for (int first = blockIdx.y * kWarpPanels; first < panels; first += kInFlight * apart) {
    uint4 halves[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight && first + i * apart < panels; ++i) {
      const int at = (first + i * apart) * kPanel + 8 * lane;
      halves[i] = load_halves(x + at, static_cast<int>(products.k) - at);
    }
#pragma unroll
    for (int i = 0; i < kInFlight && first + i * apart < panels; ++i) {
      if constexpr (!kIs<D, void>) halves[i] = permute_columns<D>(halves[i]);
      if (const int panel = first + i * apart + lane / kPanelLanes; panel < panels)
        *reinterpret_cast<uint4*>(place + panel * args.panel_bytes) = halves[i];
    }
  }
}

}  // namespace brazen::cuda
