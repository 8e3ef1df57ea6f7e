#pragma once

// Scans along the last axis. A tile is a stretch of memory: several whole rows, or a part of one.
// It passes through shared memory, where each thread takes a run of neighbours, whatever the rows'
// length. A reverse scan is a forward one of the whole array in a mirror.

#include "cuda/kernels/scan/look_back.cuh"

namespace brazen::cuda {

/// The `count` elements that run in `direction` from `first`, in shared memory.
template <class T>
struct RowTile {
  static constexpr int kPack = kPackLength<T>;

  /// A spare pack after each full run puts the threads' runs in different banks.
  T* at(unsigned i) { return packs[i / kPack + i / kPack / kScanPacks].items + i % kPack; }

  __forceinline__ static Pack<T, kPack> oriented(Pack<T, kPack> pack, int direction) {
    const auto mirrored = make_pack<kPack>([&](int i) { return pack[kPack - 1 - i]; });
    return direction < 0 ? mirrored : pack;
  }

  /// Zeros fill the last pack.
  __forceinline__ void load(const T* first, int direction, int count) {
    const T* lowest = first - (direction < 0 ? kPack - 1 : 0);  // Of the first pack.
    const int packed = is_aligned<sizeof(packs[0])>(lowest) ? count / kPack * kPack : 0;
    if (packed > 0) {
      // Spare threads load the last pack again. Predicates would cost a block's worth of registers.
      const auto place = [](int p) -> int { return (p * kScanThreads + threadIdx.x) * kPack; };
      Packs<T, kPack, kScanPacks> loaded;
#pragma unroll
      for (int p = 0; p < kScanPacks; ++p)
        loaded.load(p, lowest + min(place(p), packed - kPack) * direction);
#pragma unroll
      for (int p = 0; p < kScanPacks; ++p) {
        if (place(p) < packed) store_pack(at(place(p)), oriented(loaded[p], direction));
      }
    }
#pragma unroll 1
    for (int i = packed + threadIdx.x; i < count; i += kScanThreads * kScanPacks) {
      const PackLayout layout(i, kScanThreads, count);
      const auto rest = Packs<T, 1, kScanPacks>{}.load(first, direction, layout);
#pragma unroll
      for (int p = 0; p < kScanPacks; ++p) {
        if (layout.count(p) > 0) *at(layout.at(p)) = rest[p][0];
      }
    }
    if (threadIdx.x < (-count & (kPack - 1))) *at(count + threadIdx.x) = T{};
  }

  __forceinline__ void store(T* first, int direction, int count) {
    T* lowest = first - (direction < 0 ? kPack - 1 : 0);
    const int packed = is_aligned<sizeof(packs[0])>(lowest) ? count / kPack * kPack : 0;
#pragma unroll 2
    for (int i = threadIdx.x * kPack; i < packed; i += kScanThreads * kPack)
      store_pack(lowest + i * direction, oriented(load_pack<kPack>(at(i)), direction));
#pragma unroll 2
    for (int i = packed + threadIdx.x; i < count; i += kScanThreads) first[i * direction] = *at(i);
  }

  Pack<T, kPack> packs[kScanThreads * (kScanPacks + 1)];
};

template <class Scan>
__global__ __launch_bounds__(kScanThreads) void scan_rows(const __grid_constant__ ScanArgs args) {
  using T = ElementOf<Scan>;
  using State = typename Scan::State;
  constexpr int kPack = kPackLength<T>, kWarps = kScanThreads / kWarp;
  __shared__ RowTile<T> tile;
  __shared__ State of_warp[kWarps], of_earlier_tiles;
  const Scan combine;
  await_inputs();
  const uint32_t launch = count_launch(args.look_back);

  // Load the tile.
  const bool looks_back = args.look_back.tiles.divisor > 1;
  int64_t line = claim_tile(args.look_back);
  const int64_t part = args.look_back.tiles.split(line);
  const int64_t start = looks_back ? line * args.length + part * args.tile : line * args.tile;
  const int count =
      min((looks_back ? (line + 1) * args.length : args.size) - start, int64_t{args.tile});
  const int64_t origin = args.reverse ? args.size - 1 - start : start;
  const int direction = args.reverse ? -1 : 1;
  tile.load(static_cast<const T*>(args.source) + origin, direction, count);
  __syncthreads();

  // Upsweep: a thread passes on the total of its run's part of the row that the run ends in.
  const int thread = threadIdx.x, lane = thread % kWarp, warp = thread / kWarp;
  const int run = kPack << args.pack_bits, first = thread * run, length = min(run, count - first);
  T* const own = tile.at(first);
  const auto thread_of = [&](int at) { return at / kPack >> args.pack_bits; };
  const auto row_start = [&](int at) {
    int row = at;
    return at - args.segment.split(row);
  };
  const int first_row = row_start(first), last_row = row_start(first + run - 1);
  State total = Scan::identity();
#pragma unroll 2
  for (int at = 0; at < length; at += kPack) {
    const auto pack = load_pack<kPack>(own + at);
#pragma unroll
    for (int i = 0; i < kPack; ++i) {
      if (i >= last_row - first - at) total = combine(total, Scan::of(pack[i]));
    }
  }
  total = warp_scan(total, combine, min(lane, thread - thread_of(last_row)));
  if (lane == kWarp - 1) of_warp[warp] = total;
  const State of_earlier_lanes = shuffle_up(total, 1);
  __syncthreads();

  // The prefix of the run: earlier tiles, then warps, then lanes.
  State state = Scan::identity();
  if (looks_back) {
    if (warp == 0) {
      total = warp_scan(of_warp[lane % kWarps], combine, lane % kWarps, kWarps);
      look_back<Scan>(args.look_back, shuffle_from(launch, 0), line, part, 1, total,
                      &of_earlier_tiles);
    }
    __syncthreads();
    state = of_earlier_tiles;
  }
#pragma unroll 1
  for (int w = thread_of(first_row) / kWarp; w < warp; ++w) state = combine(state, of_warp[w]);
  if (lane > 0 && first_row < first) state = combine(state, of_earlier_lanes);

  // Downsweep.
  const int segment = args.segment.divisor;
#pragma unroll 1
  for (int at = 0, next_row = first_row + segment - first; at < length; at += kPack) {
    auto pack = load_pack<kPack>(own + at);
#pragma unroll
    for (int i = 0; i < kPack; ++i) {
      if (i == next_row) state = Scan::identity(), next_row += segment;
      pack[i] = Scan::step(args, state, pack[i]);
    }
    store_pack(own + at, pack);
    next_row -= kPack;
  }
  __syncthreads();
  tile.store(static_cast<T*>(args.results) + origin, direction, count);
}

}  // namespace brazen::cuda
