#pragma once

// Scans along an axis that is not the last. The matrices' columns stand side by side, and a tile is
// part of a strip of them, of which each thread holds a run of rows in registers. Tiles are
// numbered across the strips first, so that blocks which run together seldom wait for each other.

#include "cuda/kernels/reduce/look_back.cuh"
#include "cuda/kernels/reduce/running.cuh"

namespace brazen::cuda {

/// The same value. The compiler cannot tell, and so does not keep its widened form from an earlier
/// use, in twice the registers.
template <class Bits>
__forceinline__ Bits opaque(Bits bits) {
  return shuffle_words(bits, [](uint32_t word) {
    pin(word);
    return word;
  });
}

/// Leaves in `totals` each thread's own combined with those above it.
template <class Scan, class State, int kPack>
__forceinline__ void scan_down(Pack<State, kPack>* totals, Pack<State, kPack> own, int lanes) {
#pragma unroll 1
  for (int reach = lanes;; reach *= 2) {
    totals[threadIdx.x] = own;
    __syncthreads();
    if (reach == kScanThreads) return;
    if (threadIdx.x >= reach) {
      const Pack<State, kPack> above = totals[threadIdx.x - reach];
#pragma unroll
      for (int i = 0; i < kPack; ++i) own[i] = Scan::combine(above[i], own[i]);
    }
    __syncthreads();
  }
}

/// Rows start on a multiple of a pack.
template <class Scan, int kPack>
__global__ __launch_bounds__(kScanThreads) void scan_columns(
    const __grid_constant__ ScanArgs args) {
  using T = typename Scan::Element;
  using State = typename Scan::State;
  using Bits = decltype(word_of_size<sizeof(T) * kPack>());
  constexpr int kRun = scan_run(kPack);
  __shared__ Pack<State, kPack> totals[kScanThreads];
  __shared__ State of_earlier_tiles[kScanThreads];
  __shared__ uint32_t shared_launch;
  await_inputs();
  const uint32_t launch = count_launch(args.chain);

  int64_t piece = claim_tile(args.chain);
  const int64_t strip = args.strips.split(piece);
  const int lanes = 1 << args.lane_bits, lane = threadIdx.x & (lanes - 1), width = lanes * kPack;
  int64_t matrix = strip * lanes + lane;
  const int64_t column = args.row_packs.split(matrix) * kPack,
                columns = args.row_packs.divisor * kPack;
  const int64_t row = ((piece * kScanThreads + threadIdx.x) >> args.lane_bits) * kRun;
  const int rows =
      matrix * args.length * columns < args.size ? min(args.length - row, int64_t{kRun}) : 0;
  const int64_t origin =
      (matrix * args.length + (args.reverse ? args.length - 1 - row : row)) * columns + column;
  const int64_t stride = args.reverse ? -columns : columns;

  // What lies past the end of a column changes no result.
  Bits run[kRun] = {};
#pragma unroll
  for (int r = 0; r < kRun; ++r) {
    if (r < rows)
      run[r] =
          *reinterpret_cast<const Bits*>(static_cast<const T*>(args.source) + origin + r * stride);
  }
  Pack<State, kPack> state;
#pragma unroll
  for (int r = 0; r < kRun; ++r) {
#pragma unroll
    for (int i = 0; i < kPack; ++i) {
      const State value = Scan::of(bit_cast<Pack<T, kPack>>(run[r])[i]);
      state[i] = r == 0 ? value : Scan::combine(state[i], value);
    }
  }
  if (threadIdx.x == 0) shared_launch = launch;
  scan_down<Scan>(totals, state, lanes);

#pragma unroll
  for (int i = 0; i < kPack; ++i) state[i] = Scan::identity();
  if (threadIdx.x >= lanes) state = totals[threadIdx.x - lanes];
  if (args.chain.tiles.divisor > 1) {
    if (const int c = threadIdx.x >> args.chain.radix_bits; c < width) {
      const State before = look_back<Scan>(args.chain, shared_launch, strip, piece, width,
                                           totals[kScanThreads - lanes + c / kPack][c % kPack]);
      if (c << args.chain.radix_bits == threadIdx.x) of_earlier_tiles[c] = before;
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kPack; ++i)
      state[i] = Scan::combine(of_earlier_tiles[lane * kPack + i], state[i]);
  }

#pragma unroll
  for (int r = 0; r < kRun; ++r) {
    if (r >= rows) break;
    auto pack = bit_cast<Pack<T, kPack>>(opaque(run[r]));
#pragma unroll
    for (int i = 0; i < kPack; ++i) pack[i] = Scan::step(args, state[i], pack[i]);
    store_pack(static_cast<T*>(args.results) + origin + r * stride, pack);
  }
}

}  // namespace brazen::cuda
