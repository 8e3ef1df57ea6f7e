#include "cuda/expert_sort.h"

#include <algorithm>

#include "cuda/device/allocator.h"
#include "cuda/launch/launch.h"

namespace brazen::cuda {

int64_t most_token_tiles(int64_t products, int64_t rows, int64_t experts, int tile_tokens) {
  return std::min(products * ceil_div(rows, tile_tokens),
                  (products * rows + experts * (tile_tokens - 1)) / tile_tokens);
}

SortedByExpert sort_by_expert(const Routing& routing, int tile_tokens) {
  const int64_t groups = routing.experts + (routing.fault.flag == nullptr ? 1 : 0);
  const int64_t tiles = most_token_tiles(routing.products, routing.rows, groups, tile_tokens);
  const int64_t counters = groups > kSharedCounters ? groups : 0;
  Buffer memory = allocate(tiles * int64_t{sizeof(TokenTile)} +
                           2 * routing.products * int64_t{sizeof(Placed)} + counters * 4);
  ExpertSortArgs args{routing, tile_tokens, tiles, reinterpret_cast<TokenTile*>(memory.data())};
  args.order = reinterpret_cast<Placed*>(args.tiles + tiles);
  args.unsorted = args.order + routing.products;
  if (counters > 0) args.counters = reinterpret_cast<int32_t*>(args.unsorted + routing.products);
  launch(kernel("scheduler/expert_sort.cuh", "sort_by_expert"), {1, kExpertSortThreads, 0, true},
         args);
  return {args.tiles, args.order, tiles, std::move(memory)};
}

}  // namespace brazen::cuda
