#pragma once

// Groups gathered products by their expert, with a counting sort in one block, and cuts each group
// into tiles. The order within a group may vary, but no result depends on it.

#include "cuda/kernels/scheduler/args.h"
#include "cuda/kernels/threads.cuh"

namespace brazen::cuda {

inline constexpr int kRoutedAtOnce = 4;

/// The experts of every kExpertSortThreads-th product from `first` on, or -1 past the last.
__forceinline__ void load_experts(const Routing& routing, int64_t first,
                                  int (&experts)[kRoutedAtOnce]) {
  // One multiprocessor does all this, so the usual indices skip the general walk.
  const bool is_plain = routing.batch.ndim == 1 && routing.indices.item_bytes == 4;
#pragma unroll
  for (int i = 0; i < kRoutedAtOnce; ++i) {
    const int64_t product = first + i * kExpertSortThreads, at = product * routing.steps.along[0];
    experts[i] = is_plain && product < routing.products ? routing.indices.as<int32_t>(at) : -1;
  }
#pragma unroll
  for (int i = 0; i < kRoutedAtOnce; ++i) {
    const int64_t product = first + i * kExpertSortThreads;
    if (product < routing.products && static_cast<uint32_t>(experts[i]) >= routing.experts)
      experts[i] = routing.expert_of(product);
  }
}

/// Adds each lane to its expert's counter, and gives what that held before it.
__forceinline__ int count_lanes(int32_t* counters, int expert) {
  // Sorted indices would all queue for one counter, so each run of lanes adds once.
  const int lane = threadIdx.x % kWarp;
  const uint32_t heads = __ballot_sync(kAllLanes, shuffle_up(expert, 1) != expert) | 1;
  const int head = kWarp - 1 - __clz(heads & kAllLanes >> (kWarp - 1 - lane));
  const uint32_t later = heads >> lane >> 1;
  int rank = 0;
  if (lane == head && expert >= 0)
    rank = atomicAdd(counters + expert, later != 0 ? __ffs(later) : kWarp - lane);
  return shuffle_from(rank, head) + lane - head;
}

__global__ void __launch_bounds__(kExpertSortThreads)
    sort_by_expert(const __grid_constant__ ExpertSortArgs args) {
  __shared__ int32_t nearby[kSharedCounters];
  const Routing& routing = args.routing;
  const int64_t groups = routing.experts + !routing.is_strict();
  int32_t* const counters = args.counters != nullptr ? args.counters : nearby;

  await_inputs();
  for (int64_t i = threadIdx.x; i < groups; i += kExpertSortThreads) counters[i] = 0;
  __syncthreads();
  for (int64_t start = 0; start < routing.products; start += kRoutedAtOnce * kExpertSortThreads) {
    int experts[kRoutedAtOnce];
    load_experts(routing, start + threadIdx.x, experts);
#pragma unroll
    for (int i = 0; i < kRoutedAtOnce; ++i) {
      const int rank = count_lanes(counters, experts[i]);
      if (experts[i] >= 0)
        args.unsorted[start + i * kExpertSortThreads + threadIdx.x] = {experts[i], rank};
    }
  }
  __syncthreads();

  uint64_t total = 0;  // Tiles in the high half, and products in the low.
  for (int64_t start = 0; start < groups; start += kExpertSortThreads) {
    const int64_t expert = start + threadIdx.x;
    const bool exists = expert < groups;
    const int count = exists ? counters[expert] : 0;
    const int64_t tokens = count * routing.rows,
                  tiles = (tokens + args.tile_tokens - 1) / args.tile_tokens;
    const uint64_t both = tiles << 32 | count, before = total + block_exclusive_sum(both);
    total += block_sum(both);
    const auto first = static_cast<int32_t>(before);
    if (exists) counters[expert] = first;
    for (int64_t i = 0; i < tiles; ++i) {
      const int64_t done = i * args.tile_tokens;
      args.tiles[(before >> 32) + i] = {
          first * routing.rows + done,
          static_cast<int32_t>(min(tokens - done, int64_t{args.tile_tokens})),
          static_cast<uint32_t>(expert)};
    }
  }
  for (int64_t i = (total >> 32) + threadIdx.x; i < args.tile_count; i += kExpertSortThreads)
    args.tiles[i] = {};
  __syncthreads();
  for (int64_t start = threadIdx.x; start < routing.products;
       start += kRoutedAtOnce * kExpertSortThreads) {
    Placed found[kRoutedAtOnce];
#pragma unroll
    for (int i = 0; i < kRoutedAtOnce; ++i)
      found[i] = args.unsorted[min(start + i * kExpertSortThreads, routing.products - 1)];
#pragma unroll
    for (int i = 0; i < kRoutedAtOnce; ++i) {
      const auto [expert, rank] = found[i];
      if (const int64_t product = start + i * kExpertSortThreads; product < routing.products)
        args.order[counters[expert] + rank] = {static_cast<int32_t>(product), rank};
    }
  }
}

}  // namespace brazen::cuda
