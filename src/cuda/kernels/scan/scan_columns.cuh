#pragma once

// Scans along an axis that is not the last. The matrices' columns stand side by side, and a tile is
// part of a panel of them, of which each thread holds some rows in registers. Tiles are numbered
// across the panels first, so that blocks which run together seldom wait for each other.

#include "cuda/kernels/scan/look_back.cuh"

namespace brazen::cuda {

/// A Hillis-Steele scan, which leaves in `totals` each thread's own combined with those above it.
template <class Scan, class State, int kPack>
__forceinline__ void scan_down(Pack<State, kPack>* totals, Pack<State, kPack> own, int lanes) {
#pragma unroll 1
  for (int reach = lanes;; reach *= 2) {
    totals[threadIdx.x] = own;
    __syncthreads();
    if (reach == kScanThreads) return;
    if (threadIdx.x >= reach) {
      const Pack<State, kPack> above = totals[threadIdx.x - reach];
      own = make_pack<kPack>([&](int i) { return Scan{}(above[i], own[i]); });
    }
    __syncthreads();
  }
}

/// Rows start on a multiple of a pack.
template <class Scan, int kPack>
__global__ __launch_bounds__(kScanThreads) void scan_columns(
    const __grid_constant__ ScanArgs args) {
  using T = ElementOf<Scan>;
  using State = typename Scan::State;
  constexpr int kRows = rows_per_thread(kPack);
  __shared__ Pack<State, kPack> totals[kScanThreads];
  __shared__ State of_earlier_tiles[kScanThreads];
  __shared__ uint32_t shared_launch;
  const Scan combine;
  await_inputs();
  const uint32_t launch = count_launch(args.look_back);

  int64_t part = claim_tile(args.look_back);
  const int64_t panel = args.panels.split(part);
  const int lanes = 1 << args.lane_bits, lane = threadIdx.x & (lanes - 1), width = lanes * kPack;
  int64_t matrix = panel * lanes + lane;
  const int64_t column = args.row_packs.split(matrix) * kPack;
  const int64_t columns = args.row_packs.divisor * kPack, corner = matrix * args.length * columns;
  const int64_t top = corner + (args.reverse ? args.length - 1 : 0) * columns + column;
  const int64_t stride = args.reverse ? -columns : columns;
  const PackLayout rows(((part * kScanThreads + threadIdx.x) >> args.lane_bits) * kRows, 1,
                        corner < args.size ? args.length : 0);

  // Upsweep. What lies past the end of a column changes no result.
  const auto packs =
      Packs<T, kPack, kRows>{}.load(static_cast<const T*>(args.source) + top, stride, rows);
  auto state = make_pack<kPack>([&](int i) { return Scan::of(packs[0][i]); });
#pragma unroll
  for (int r = 1; r < kRows; ++r)
    state = make_pack<kPack>([&](int i) { return combine(state[i], Scan::of(packs[r][i])); });
  if (threadIdx.x == 0) shared_launch = launch;
  scan_down<Scan>(totals, state, lanes);

  // The prefix of the thread's rows: earlier tiles, then the threads above.
  state = make_pack<kPack>([](int) { return Scan::identity(); });
  if (threadIdx.x >= lanes) state = totals[threadIdx.x - lanes];
  if (args.look_back.tiles.divisor > 1) {
    if (const int c = threadIdx.x >> args.look_back.radix_bits; c < width) {
      look_back<Scan>(args.look_back, shared_launch, panel, part, width,
                      totals[kScanThreads - lanes + c / kPack][c % kPack], of_earlier_tiles);
    }
    __syncthreads();
    const State* earlier = of_earlier_tiles + lane * kPack;
    state = make_pack<kPack>([&](int i) { return combine(earlier[i], state[i]); });
  }

  // Downsweep. Unless pinned, the packs would be kept widened, in twice the registers.
  const auto pinned = [](uint32_t word) { return pin(word), word; };
#pragma unroll
  for (int r = 0; r < kRows; ++r) {
    if (rows.count(r) <= 0) break;
    auto pack = bit_cast<Pack<T, kPack>>(shuffle_words(packs.words[r], pinned));
    pack = make_pack<kPack>([&](int i) { return Scan::step(args, state[i], pack[i]); });
    store_pack(static_cast<T*>(args.results) + top + rows.at(r) * stride, pack);
  }
}

}  // namespace brazen::cuda
