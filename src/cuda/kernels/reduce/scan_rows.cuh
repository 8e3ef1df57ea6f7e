#pragma once

// Scans along the last axis. A tile is a stretch of memory: several whole rows, or a piece of one.
// It passes through shared memory, where each thread takes a run of neighbours, whatever the rows'
// length. A reverse scan is a forward one of the whole array in a mirror.

#include "cuda/kernels/reduce/look_back.cuh"
#include "cuda/kernels/reduce/packs.cuh"
#include "cuda/kernels/reduce/running.cuh"

namespace brazen::cuda {

template <class T>
struct RowTile {
  static constexpr int kPack = kPackLength<T>;

  /// A spare pack after each full run puts the threads' runs in different banks.
  PackOf<T>& pack(int p) { return packs[p + p / kScanPacks]; }
  T& element(int i) { return pack(i / kPack)[i % kPack]; }

  __forceinline__ static PackOf<T> oriented(PackOf<T> pack, int direction) {
    PackOf<T> mirrored;
#pragma unroll
    for (int i = 0; i < kPack; ++i) mirrored[i] = pack[kPack - 1 - i];
    return direction < 0 ? mirrored : pack;
  }

  /// The lowest address of pack p of the elements that run in `direction` from `first`.
  template <class Pointer>
  static Pointer address(Pointer first, int direction, int p) {
    return first + p * kPack * direction - (direction < 0 ? kPack - 1 : 0);
  }

  /// Zeros fill the last pack.
  __forceinline__ void load(const T* first, int direction, int count) {
    const int whole = starts_pack(address(first, direction, 0)) ? count / kPack : 0;
    if (whole > 0) {
      PackBits<T> bits[kScanPacks];
#pragma unroll
      for (int i = 0; i < kScanPacks; ++i) {
        const int p = min(i * kScanThreads + static_cast<int>(threadIdx.x), whole - 1);
        bits[i] = bit_cast<PackBits<T>>(load_pack<kPack>(address(first, direction, p)));
      }
#pragma unroll
      for (int i = 0; i < kScanPacks; ++i) {
        const int p = i * kScanThreads + threadIdx.x;
        if (p < whole) store_pack(pack(p).items, oriented(bit_cast<PackOf<T>>(bits[i]), direction));
      }
    }
#pragma unroll 1
    for (int i = whole * kPack + threadIdx.x; i < count + kPack; i += kScanPacks * kScanThreads) {
      T loose[kScanPacks];
#pragma unroll
      for (int j = 0; j < kScanPacks; ++j) {
        const int at = i + j * kScanThreads;
        loose[j] = at < count ? first[at * direction] : T{};
      }
#pragma unroll
      for (int j = 0; j < kScanPacks; ++j) {
        const int at = i + j * kScanThreads;
        if (at / kPack * kPack < count) element(at) = loose[j];
      }
    }
  }

  __forceinline__ void store(T* first, int direction, int count) {
    const int whole = starts_pack(address(first, direction, 0)) ? count / kPack : 0;
#pragma unroll 2
    for (int p = threadIdx.x; p < whole; p += kScanThreads) {
      store_pack(address(first, direction, p),
                 oriented(load_pack<kPack>(pack(p).items), direction));
    }
#pragma unroll 2
    for (int i = whole * kPack + threadIdx.x; i < count; i += kScanThreads)
      first[i * direction] = element(i);
  }

  PackOf<T> packs[kScanThreads * (kScanPacks + 1)];
};

template <class Scan>
__global__ __launch_bounds__(kScanThreads) void scan_rows(const __grid_constant__ ScanArgs args) {
  using T = typename Scan::Element;
  using State = typename Scan::State;
  constexpr int kPack = kPackLength<T>, kWarps = kScanThreads / kWarp;
  __shared__ RowTile<T> tile;
  __shared__ State of_warp[kWarps], of_earlier_tiles;
  await_inputs();
  const uint32_t launch = count_launch(args.chain);

  const bool is_chained = args.chain.tiles.divisor > 1;
  int64_t line = claim_tile(args.chain);
  const int64_t piece = args.chain.tiles.split(line);
  const int64_t start = is_chained ? line * args.length + piece * args.tile : line * args.tile;
  const int count =
      min((is_chained ? (line + 1) * args.length : args.size) - start, int64_t{args.tile});
  const int64_t origin = args.reverse ? args.size - 1 - start : start;
  const int direction = args.reverse ? -1 : 1;
  tile.load(static_cast<const T*>(args.source) + origin, direction, count);
  __syncthreads();

  // A thread passes on the total of its run's part of the row that the run ends in.
  const int thread = threadIdx.x, lane = thread % kWarp, warp = thread / kWarp,
            run = kPack << args.run_bits;
  const int first = thread * run, first_pack = thread << args.run_bits;
  const auto thread_of = [&](int at) { return at / kPack >> args.run_bits; };
  const int packs = min((count - first + kPack - 1) / kPack, 1 << args.run_bits);
  const auto row_start = [&](int at) {
    int row = at;
    return at - args.segment.split(row);
  };
  const int first_row = row_start(first), last_row = row_start(first + run - 1);
  State total = Scan::identity();
#pragma unroll 2
  for (int p = 0; p < packs; ++p) {
    const PackOf<T> pack = load_pack<kPack>(tile.pack(first_pack + p).items);
#pragma unroll
    for (int i = 0; i < kPack; ++i) {
      if (i >= last_row - first - p * kPack) total = Scan::combine(total, Scan::of(pack[i]));
    }
  }
#pragma unroll 1
  for (int reach = 1; reach < kWarp; reach *= 2) {
    const State earlier = shuffle_up(total, reach);
    if (lane >= reach && thread - reach >= thread_of(last_row))
      total = Scan::combine(earlier, total);
  }
  if (lane == kWarp - 1) of_warp[warp] = total;
  const State of_earlier_lanes = shuffle_up(total, 1);
  __syncthreads();

  State state = Scan::identity();
  if (is_chained) {
    if (warp == 0) {
      total = combine_lanes<Scan>(of_warp[lane % kWarps], kWarps);
      total = look_back<Scan>(args.chain, shuffle_from(launch, 0), line, piece, 1, total);
      if (lane == 0) of_earlier_tiles = total;
    }
    __syncthreads();
    state = of_earlier_tiles;
  }
#pragma unroll 1
  for (int w = thread_of(first_row) / kWarp; w < warp; ++w)
    state = Scan::combine(state, of_warp[w]);
  if (lane > 0 && first_row < first) state = Scan::combine(state, of_earlier_lanes);

  const int segment = args.segment.divisor;
  int next_row = first_row + segment - first;
#pragma unroll 1
  for (int p = 0; p < packs; ++p, next_row -= kPack) {
    T* place = tile.pack(first_pack + p).items;
    PackOf<T> pack = load_pack<kPack>(place);
#pragma unroll
    for (int i = 0; i < kPack; ++i) {
      if (i == next_row) state = Scan::identity(), next_row += segment;
      pack[i] = Scan::step(args, state, pack[i]);
    }
    store_pack(place, pack);
  }
  __syncthreads();
  tile.store(static_cast<T*>(args.results) + origin, direction, count);
}

}  // namespace brazen::cuda
