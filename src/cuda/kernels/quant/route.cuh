#pragma once

// Groups gathered products by their matrix of weights, with a counting sort in one block, and cuts
// each group into tiles. The order within a group may vary, but no result depends on it.

#include "cuda/kernels/quant/tiles.cuh"

namespace brazen::cuda {

inline constexpr int kRoutedAtOnce = 4;

/// The matrices of every kRouteThreads-th product from `first` on, or -1 past the last.
__forceinline__ void load_matrices(const Products& products, int64_t first,
                                   int (&matrices)[kRoutedAtOnce]) {
  // One multiprocessor does all this, so the usual indices skip the general walk.
  const bool is_plain = products.batch.ndim == 1 && products.rhs.item_bytes == 4;
  uint32_t plain[kRoutedAtOnce];
#pragma unroll
  for (int i = 0; i < kRoutedAtOnce; ++i) {
    const int64_t product = first + i * kRouteThreads;
    const int64_t at = product * products.steps[Products::kRhs].along[0];
    plain[i] = is_plain && product < products.count ? products.rhs.as<uint32_t>(at) : ~0U;
  }
#pragma unroll
  for (int i = 0; i < kRoutedAtOnce; ++i) {
    const int64_t product = first + i * kRouteThreads;
    matrices[i] = plain[i];
    if (product < products.count && plain[i] >= products.w_count)
      matrices[i] = products.w_index(product);
  }
}

/// Adds each lane to its matrix's counter, and gives what that held before it.
__forceinline__ int count_lanes(int32_t* counters, int matrix) {
  // Sorted indices would all queue for one counter, so each run of lanes adds once.
  const int lane = threadIdx.x % kWarp;
  const uint32_t heads = __ballot_sync(kAllLanes, shuffle_up(matrix, 1) != matrix) | 1;
  const int head = kWarp - 1 - __clz(heads & kAllLanes >> (kWarp - 1 - lane));
  const uint32_t later = heads >> lane >> 1;
  int rank = 0;
  if (lane == head && matrix >= 0)
    rank = atomicAdd(counters + matrix, later != 0 ? __ffs(later) : kWarp - lane);
  return shuffle_from(rank, head) + lane - head;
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
  __shared__ int32_t nearby[kSharedCounters];
  const Tiling& tiling = args.tiling;
  const Products& products = tiling.products;
  int32_t* const counters = args.counters != nullptr ? args.counters : nearby;

  await_inputs();
  for (int64_t i = threadIdx.x; i < products.w_count; i += kRouteThreads) counters[i] = 0;
  __syncthreads();
  for (int64_t start = 0; start < products.count; start += kRoutedAtOnce * kRouteThreads) {
    int matrices[kRoutedAtOnce];
    load_matrices(products, start + threadIdx.x, matrices);
#pragma unroll
    for (int i = 0; i < kRoutedAtOnce; ++i) {
      const int rank = count_lanes(counters, matrices[i]);
      if (matrices[i] >= 0)
        args.unsorted[start + i * kRouteThreads + threadIdx.x] = {matrices[i], rank};
    }
  }
  __syncthreads();

  uint64_t total = 0;  // Tiles in the high half, and products in the low.
  for (int64_t start = 0; start < products.w_count; start += kRouteThreads) {
    const int64_t matrix = start + threadIdx.x;
    const bool exists = matrix < products.w_count;
    const int count = exists ? counters[matrix] : 0;
    const int64_t tokens = count * products.m, tiles = (tokens + tiling.tokens - 1) / tiling.tokens;
    const uint64_t before = sum_before(tiles << 32 | count, total);
    const auto first = static_cast<int32_t>(before);
    if (exists) counters[matrix] = first;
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
  for (int64_t start = threadIdx.x; start < products.count;
       start += kRoutedAtOnce * kRouteThreads) {
    Placed found[kRoutedAtOnce];
#pragma unroll
    for (int i = 0; i < kRoutedAtOnce; ++i)
      found[i] = args.unsorted[min(start + i * kRouteThreads, products.count - 1)];
#pragma unroll
    for (int i = 0; i < kRoutedAtOnce; ++i) {
      const auto [matrix, rank] = found[i];
      if (const int64_t product = start + i * kRouteThreads; product < products.count)
        tiling.order[counters[matrix] + rank] = {static_cast<int32_t>(product), rank};
    }
  }
}

}  // namespace brazen::cuda
