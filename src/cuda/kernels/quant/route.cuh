#pragma once

// Groups gathered products by their matrix of weights, with a counting sort in one block, and cuts
// each group into tiles. The order within a group may vary, but no result depends on it.

#include "cuda/kernels/quant/tiles.cuh"

namespace brazen::cuda {

/// Calls `visit(product, matrix, rank)` for each product, and adds them to their matrices'
/// counters.
template <class Visit>
__forceinline__ void count_products(const Products& products, int32_t* counters, Visit visit) {
  constexpr int kAtOnce = 4;
  const int lane = threadIdx.x % kWarp;
  for (int64_t start = 0; start < products.count; start += kAtOnce * kRouteThreads) {
    int matrices[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const int64_t product = start + i * kRouteThreads + threadIdx.x;
      matrices[i] = product < products.count ? products.w_index(product) : -1;
    }
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      // Sorted indices would all queue for one counter, so each run of lanes adds once.
      const int matrix = matrices[i];
      const uint32_t heads = __ballot_sync(kAllLanes, shuffle_up(matrix, 1) != matrix) | 1;
      const int head = kWarp - 1 - __clz(heads & kAllLanes >> (kWarp - 1 - lane));
      const uint32_t later = heads >> lane >> 1;
      int rank = 0;
      if (lane == head && matrix >= 0)
        rank = atomicAdd(counters + matrix, later != 0 ? __ffs(later) : kWarp - lane);
      rank = shuffle_from(rank, head) + lane - head;
      if (matrix >= 0)
        visit(static_cast<int>(start + i * kRouteThreads + threadIdx.x), matrix, rank);
    }
  }
}

/// The sum of the values of the threads before this one. Adds all of them to `total`.
__forceinline__ uint64_t sum_before(uint64_t value, uint64_t& total) {
  __shared__ uint64_t of_warp[kWarp];
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  uint64_t sum = value;
  for (int lanes = 1; lanes < kWarp; lanes *= 2) {
    const uint64_t before = shuffle_up(sum, lanes);
    if (lane >= lanes) sum += before;
  }
  if (lane == kWarp - 1) of_warp[warp] = sum;
  __syncthreads();
  const uint64_t other = of_warp[lane];
  __syncthreads();
  sum += total + warp_sum(lane < warp ? other : 0) - value;
  total += warp_sum(other);
  return sum;
}

__global__ void __launch_bounds__(kRouteThreads) qmm_route(const __grid_constant__ RouteArgs args) {
  __shared__ int32_t nearby[2 * kSharedCounters];
  const Tiling& tiling = args.tiling;
  const Products& products = tiling.products;
  int32_t* const counters = args.counters != nullptr ? args.counters : nearby;
  int32_t* const starts = counters + products.w_count;
  await_inputs();
  for (int64_t i = threadIdx.x; i < products.w_count; i += kRouteThreads) counters[i] = 0;
  __syncthreads();
  count_products(products, counters, [](int, int, int) {});
  __syncthreads();

  uint64_t total = 0;  // Tiles in the high half, and products in the low.
  for (int64_t start = 0; start < products.w_count; start += kRouteThreads) {
    const int64_t matrix = start + threadIdx.x;
    const bool exists = matrix < products.w_count;
    const int count = exists ? atomicExch(counters + matrix, 0) : 0;
    const int64_t tokens = count * products.m, tiles = (tokens + tiling.tokens - 1) / tiling.tokens;
    const uint64_t before = sum_before(tiles << 32 | count, total);
    const auto first = static_cast<int32_t>(before);
    if (exists) starts[matrix] = first;
    for (int64_t i = 0; i < tiles; ++i) {
      const int64_t done = i * tiling.tokens;
      tiling.tiles[(before >> 32) + i] = {
          first * products.m + done,
          static_cast<int32_t>(min(tokens - done, int64_t{tiling.tokens})),
          static_cast<uint32_t>(matrix)};
    }
  }
  for (int64_t i = (total >> 32) + threadIdx.x; i < tiling.token_tiles; i += kRouteThreads)
    tiling.tiles[i] = {};
  __syncthreads();
  count_products(products, counters, [&](int product, int matrix, int rank) {
    tiling.order[starts[matrix] + rank] = {product, rank};
  });
}

}  // namespace brazen::cuda
