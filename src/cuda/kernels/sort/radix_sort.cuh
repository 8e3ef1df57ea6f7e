#pragma once

// A pass of an LSD radix sort: a histogram of each tile's digits, and then a scatter of its keys.

#include "cuda/kernels/ptx/copy.cuh"
#include "cuda/kernels/sort/keys.cuh"

namespace brazen::cuda {

/// A thread's keys. A warp holds a stretch of the tile, and takes it a key for each lane at a time.
template <class Key>
struct RadixTile {
  __forceinline__ explicit RadixTile(const RadixArgs& args)
      : row(blockIdx.x),
        number(args.tiles.split(row)),
        start(row * args.length + number * kSortTile),
        count(min(args.length - number * kSortTile, int64_t{kSortTile})),
        layout(int(threadIdx.x / kWarp * kSortItems * kWarp + threadIdx.x % kWarp), kWarp, count),
        keys(load_keys(static_cast<const Key*>(args.keys) + start, 1, layout, args.rule,
                       args.indices != nullptr)) {}

  int64_t row, number, start;
  int count;
  PackLayout layout;
  Pack<Key, kSortItems> keys;
};

template <class Key>
__forceinline__ int digit_of(Key key, const RadixArgs& args) {
  return key >> args.shift & (kDigits - 1);
}

template <class Key>
__global__ __launch_bounds__(kSortThreads) void radix_histogram(
    const __grid_constant__ RadixArgs args) {
  __shared__ uint32_t counts[kDigits];
  if (threadIdx.x < kDigits) counts[threadIdx.x] = 0;
  await_inputs();
  const RadixTile<Key> tile(args);
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kSortItems; ++i) {
    if (tile.layout.count(i) > 0) atomicAdd(&counts[digit_of(tile.keys[i], args)], 1);
  }
  __syncthreads();
  if (threadIdx.x < kDigits)
    args.counts[int64_t{blockIdx.x} * kDigits + threadIdx.x] = counts[threadIdx.x];
}

/// The lanes whose digit is this one's.
__forceinline__ unsigned lanes_with(int digit) {
  unsigned lanes = kAllLanes;
#pragma unroll
  for (int bit = 0; bit < kDigitBits; ++bit) {
    const bool is_set = (digit >> bit & 1) != 0;
    const unsigned votes = __ballot_sync(kAllLanes, is_set);
    lanes &= is_set ? votes : ~votes;
  }
  return lanes;
}

/// How many keys have this thread's digit, in the tiles before this one and in the whole row.
__forceinline__ uint2 count_elsewhere(const RadixArgs& args, int64_t row, int tile) {
  const int tiles = args.tiles.divisor;
  const uint32_t* counts = args.counts + row * tiles * kDigits + threadIdx.x;
  if (args.is_summed)
    return {tile > 0 ? counts[(tile - 1) * kDigits] : 0, counts[(tiles - 1) * kDigits]};
  uint32_t before = 0, all = 0;
#pragma unroll 16
  for (int other = 0; other < tiles; ++other) {
    const uint32_t count = counts[other * kDigits];
    before += other < tile ? count : 0;
    all += count;
  }
  return {before, all};
}

/// The tile is put in order in shared memory first, so that it leaves in runs.
template <class Key>
__global__ __launch_bounds__(kSortThreads,
                             2) void radix_scatter(const __grid_constant__ RadixArgs args) {
  constexpr int kWarps = kSortThreads / kWarp;
  Key* keys = shared_memory<Key>();
  uint32_t* indices = reinterpret_cast<uint32_t*>(keys + kSortTile);
  __shared__ uint16_t places[kWarps][kDigits];  // Counts at first.
  __shared__ uint32_t moves[kDigits];           // From a place in the tile to one in the row.
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
#pragma unroll
  for (int digit = 0; digit < kDigits; digit += kWarp) places[warp][digit + lane] = 0;
  await_inputs();

  const RadixTile<Key> tile(args);
  const auto own_indices = make_pack<kSortItems>([&](int i) -> uint32_t {
    const int at = tile.layout.at(i);
    if (args.indices != nullptr && at < tile.count) return args.indices[tile.start + at];
    return tile.number * kSortTile + at;
  });
  const uint2 elsewhere =
      threadIdx.x < kDigits ? count_elsewhere(args, tile.row, tile.number) : uint2{};

  // Rank each key among the warp's keys of the same digit.
  int ranks[kSortItems];
#pragma unroll
  for (int i = 0; i < kSortItems; ++i) {
    const int digit = digit_of(tile.keys[i], args);
    const unsigned alike = lanes_with(digit);
    __syncwarp();
    ranks[i] = places[warp][digit] + __popc(alike & ((1U << lane) - 1));
    __syncwarp();
    if (alike >> lane == 1) places[warp][digit] = ranks[i] + 1;
  }
  __syncthreads();

  // A thread for each digit turns the counts into places, in the tile and in the row at once.
  uint32_t here = 0;
  if (threadIdx.x < kDigits) {
#pragma unroll
    for (int w = 0; w < kWarps; ++w) here += places[w][threadIdx.x];
  }
  const uint64_t lower = block_exclusive_sum(uint64_t{elsewhere.y} << 32 | here);
  if (threadIdx.x < kDigits) {
    uint32_t place = lower;
    moves[threadIdx.x] = (lower >> 32) + elsewhere.x - place;
#pragma unroll
    for (int w = 0; w < kWarps; ++w) {
      const uint32_t count = places[w][threadIdx.x];
      places[w][threadIdx.x] = place;
      place += count;
    }
  }
  __syncthreads();

  // Scatter, within the tile and then from it.
#pragma unroll
  for (int i = 0; i < kSortItems; ++i) {
    const int place = places[warp][digit_of(tile.keys[i], args)] + ranks[i];
    keys[place] = tile.keys[i];
    indices[place] = own_indices[i];
  }
  __syncthreads();
#pragma unroll 4
  for (uint32_t place = threadIdx.x; place < tile.count; place += kSortThreads) {
    const Key key = keys[place];
    const int64_t to = tile.row * args.length + (moves[digit_of(key, args)] + place);
    if (args.next_keys != nullptr) static_cast<Key*>(args.next_keys)[to] = key;
    args.next_indices[to] = indices[place];
  }
}

}  // namespace brazen::cuda
