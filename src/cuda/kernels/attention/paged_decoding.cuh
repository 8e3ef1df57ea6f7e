#pragma once

// Flash decoding for a batch of paged sequences, whose lengths the host does not know. A fixed grid
// shares the work evenly, as in stream-K. All tiles of rows are laid end to end, each as long as
// its rounds of keys, with a gap that stands for the cost of starting one. Blocks take equal
// shares:
//
//   tiles    [ head 0      ] [ head 1      ] [ head 0 ] [ head 1 ]
//   blocks   |    0    |    1    |    2    |    3    |    4    |
//
// The blocks that share a tile merge it as the splits of `flash_decoding` do.

#include "cuda/kernels/attention/packed_decoding.cuh"
#include "cuda/kernels/attention/paged_table.cuh"

namespace brazen::cuda {

/// Some rounds of one tile of rows. If the sequence's count is 0, there are no more.
struct Piece {
  Sequence sequence;
  int kv_head, first_row, first_round, end_round;
  /// The blocks that have the tile's pieces. No other tile that is shared has the same first.
  int first_block, blocks;
};

/// The whole warp must call its members.
class DecodingShare {
 public:
  DecodingShare() = default;
  __forceinline__ DecodingShare(const PagedArgs& args, Sequence own) : scan_(own) {
    int64_t tiles = 0, rounds = 0;
    int longest = 0;
    scan_.for_each(args, [&](Sequence sequence) {
      const int own_tiles = tiles_of(args, sequence), own_rounds = rounds_of(args, sequence);
      tiles += own_tiles;
      rounds += int64_t{own_tiles} * own_rounds;
      longest = max(longest, own_tiles > 0 ? own_rounds : 0);
    });
    tiles = warp_sum(tiles);
    rounds = warp_sum(rounds);
    longest = warp_reduce(longest, [](int a, int b) { return max(a, b); });

    // One block merges all of a tile's pieces. At this length, that takes as long as a piece does.
    const int64_t shortest = max(1, static_cast<int>(sqrtf(longest * args.merge_cost)));
    // With blocks to spare, the gaps are so wide that no block has to start twice.
    const bool is_sparse = 4 * tiles <= gridDim.x;
    const int64_t work = is_sparse ? rounds - tiles : rounds + tiles;
    const int64_t blocks = is_sparse ? gridDim.x - tiles : gridDim.x;
    share_ = max(shortest, (work + blocks - 1) / blocks);
    gap_ = is_sparse ? share_ - 1 : 1;
    place_ = blockIdx.x * share_;
  }

  __forceinline__ Piece next(const PagedArgs& args) {
    const int64_t end = (blockIdx.x + 1) * share_;
    while (place_ < end) {
      const auto [sequence, start] = scan_.find(args, place_, [&](Sequence each) {
        return int64_t{tiles_of(args, each)} * (rounds_of(args, each) + gap_);
      });
      if (sequence.count == 0) break;
      const int rounds = rounds_of(args, sequence);
      int tile = (place_ - start) / (rounds + gap_);
      const int64_t tile_start = start + int64_t{tile} * (rounds + gap_);
      const int first_round = place_ - tile_start;
      place_ = tile_start + rounds + gap_;
      if (first_round >= rounds) continue;
      const int kv_head = args.kv_heads.split(tile);
      const int first_block = tile_start / share_, last_block = (tile_start + rounds - 1) / share_;
      return {sequence,
              kv_head,
              tile * kWarpRows,
              first_round,
              static_cast<int>(min(int64_t{rounds}, end - tile_start)),
              first_block,
              last_block - first_block + 1};
    }
    return {};
  }

 private:
  static int tiles_of(const PagedArgs& args, Sequence sequence) {
    const int rows = sequence.count <= args.few_tokens ? sequence.count * args.group_size : 0;
    return (rows + kWarpRows - 1) / kWarpRows * static_cast<int>(args.kv_heads.divisor);
  }
  /// Enough for the keys that any of its tiles sees.
  static int rounds_of(const PagedArgs& args, Sequence sequence) {
    int rounds = min(sequence.length, args.window + min(sequence.count, kWarpRows) - 1) +
                 static_cast<int>(args.round.divisor) - 1;
    args.round.split(rounds);
    return rounds;
  }

  SequenceScan scan_;
  int64_t share_, place_;
  int gap_;
};

/// Calls `visitor(block, cache, steps)` for a piece.
template <class Traits, class Cache>
__forceinline__ void open_piece(const PagedArgs& all, const Piece& piece, bool is_early,
                                auto visitor) {
  const SequenceArgs args = args_of<typename Traits::Element>(all, piece.sequence, is_early);
  QueryBlock<Traits> block(args, piece.kv_head, piece.first_row);
  const int begin = block.span.begin, round = static_cast<int>(all.round.divisor);
  const KeySteps steps = steps_of_warp<Traits::kStep>(
      begin + piece.first_round * round, min(block.span.end, begin + piece.end_round * round));
  typename Cache::template Stream<Traits> cache(block, steps, warp_in_block());
  visitor(block, cache, steps);
}

/// The traits are one warp's.
template <class WarpTraits, class Cache>
__global__ __launch_bounds__(kMaxDecodeWarps* kWarp) void paged_decoding(
    const __grid_constant__ PagedArgs args) {
  using Traits = PagedTraits<WarpTraits>;
  const int lane = threadIdx.x % kWarp;
  admit_next_kernel();

  // A short table was most likely written long ago. So the block finds its first piece, and starts
  // it on its way, while the kernels before this one run.
  const bool guesses = args.sequence_count <= kWarp;
  Sequence guess{};
  if (guesses && lane < args.sequence_count) {
    const int* words = &args.sequences[lane].first;
    guess = checked(args, {peek(words), peek(words + 1), peek(words + 2), peek(words + 3)});
  }
  DecodingShare share;
  Piece piece;
  if (guesses) {
    share = DecodingShare(args, guess);
    piece = share.next(args);
    if (piece.sequence.count > 0) {
      open_piece<Traits, Cache>(args, piece, true, [](auto&, auto& cache, KeySteps steps) {
        prefetch_steps<Traits::kStep>(cache, steps);
      });
    }
  }
  await_inputs();
  const Sequence own = sequence_at(args, lane);
  const bool differs = own.first != guess.first || own.count != guess.count ||
                       own.length != guess.length || own.first_page != guess.first_page;
  if (__any_sync(kAllLanes, differs) || !guesses) {
    share = DecodingShare(args, own);
    piece = share.next(args);
  }

  // A tile that blocks b to c share has the partials from 2 b on, and the next starts at 2 c or
  // later.
  constexpr int kOfTile = kWarpRows * (Traits::kValueWidth + kPartialExtra);
#pragma unroll 1
  for (; piece.sequence.count > 0; piece = share.next(args)) {
    const int tile = blockIdx.y * gridDim.x + piece.first_block;
    const KeySplit split{static_cast<int>(blockIdx.x) - piece.first_block, piece.blocks, tile,
                         args.partials + 2 * tile * kOfTile};
    open_piece<Traits, Cache>(args, piece, false, [&](auto& block, auto& cache, KeySteps steps) {
      decode_tile(block, cache, steps, split);
    });
    __syncthreads();  // The next piece overwrites what the warps have just merged.
  }
  check_and_pad<typename Traits::Element>(args);
}

}  // namespace brazen::cuda
