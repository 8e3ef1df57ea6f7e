#pragma once

// Flash attention for the paged sequences that have many tokens. The grid is about as large as the
// number of their tiles, and blocks take more than one if it is not large enough.

#include "cuda/kernels/attention/flash_attention.cuh"
#include "cuda/kernels/attention/packed_decoding.cuh"
#include "cuda/kernels/attention/paged_table.cuh"

namespace brazen::cuda {

/// Narrow heads leave room for two blocks on a multiprocessor, if each keeps to half the registers.
template <class Traits, class Cache>
inline constexpr int kPrefillBlocks =
    Traits::kKind == kWgmma && Traits::kKeyWidth + Traits::kValueWidth <= 128 &&
            kIs<Cache, PlainCache<false>>
        ? 2
        : 1;

template <class BlockTraits, class Cache>
__global__ __launch_bounds__(
    BlockTraits::kThreads,
    kPrefillBlocks<BlockTraits, Cache>) void paged_prefill(const __grid_constant__ PagedArgs all) {
  using Traits = PagedTraits<BlockTraits>;
  const auto tiles_of = [&](Sequence sequence) {
    const int rows = sequence.count > all.few_tokens ? sequence.count * all.group_size : 0;
    return (rows + Traits::kRows - 1) / Traits::kRows;
  };
  const auto scan = [&] { return SequenceScan(sequence_at(all, threadIdx.x % kWarp)); };
  await_inputs();
  int64_t tiles = 0;
  int longest = 0;
  scan().for_each(all, [&](Sequence sequence) {
    tiles += tiles_of(sequence);
    if (sequence.count > all.few_tokens) longest = max(longest, min(sequence.length, all.window));
  });
  // Only sequences that share tokens could have more. The shuffles say that the lanes agree.
  const int items = shuffle_from(
      static_cast<int>(min(warp_sum(tiles) * all.kv_heads.divisor, int64_t{kMaxPositions})), 0);
  longest = shuffle_from(warp_reduce(longest, [](int a, int b) { return max(a, b); }), 0);
  const int splits =
      items > 0 ? max(1, min(all.split_blocks / items, most_prefill_splits(longest))) : 1;

#pragma unroll 1
  for (int work = blockIdx.x; work < items * splits; work += gridDim.x) {
    const int item = work / splits;
    int tile = item;
    const int kv_head = all.kv_heads.split(tile);
    const auto [sequence, start] = scan().find(all, tile, tiles_of);
    // A sequence's last rows take longest, so they go first.
    const int first = (tiles_of(sequence) - 1 - static_cast<int>(tile - start)) * Traits::kRows;
    const SequenceArgs args = args_of<typename Traits::Element>(all, sequence);
    QueryBlock<Traits> block(args, kv_head, first);
    attend_tile<Cache, true>(
        block,
        {work % splits, splits, static_cast<int>(item * gridDim.y + blockIdx.y), all.partials});
    __syncthreads();  // The next tile overwrites the stages.
  }
}

}  // namespace brazen::cuda
