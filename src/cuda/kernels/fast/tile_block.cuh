#pragma once

// The work of a block that keeps one tile of a pair while the other side goes by.

#include "cuda/kernels/fast/scores.cuh"
#include "cuda/kernels/fast/steps.cuh"

namespace brazen::cuda {

template <class Tiles>
struct TileBlock {
  using T = typename Tiles::Element;

  __forceinline__ TileBlock(const AttentionArgs& arguments, const BlockOrder& order,
                            bool last_first)
      : args(arguments), pair(args, 0), warp_row(warp_in_block() * kWarpRows) {
    int section = blockIdx.x;
    const int in_section = order.section.split(section), tile = order.tiles.split(section);
    pair = HeadPair(args, section * static_cast<int>(order.section.divisor) + in_section);
    first = (last_first ? static_cast<int>(order.tiles.divisor) - 1 - tile : tile) * Tiles::kRows;
  }

  /// The number of one of this lane's two rows.
  int row(int r) const { return first + warp_row + lane_row(r); }

  // These start to copy positions [begin, end).

  template <class Shared>
  __forceinline__ void fill_keys(Shared tile, int begin, int end) const {
    tile.template fill<Tiles::kThreads>(pair.head_of<T>(args.k), args.k.strides.position, begin,
                                        end, args.key_width);
  }
  template <class Shared>
  __forceinline__ void fill_values(Shared tile, int begin, int end, int column = 0) const {
    tile.template fill<Tiles::kThreads>(pair.head_of<T>(args.v) + column, args.v.strides.position,
                                        begin, end, args.value_width - column);
  }

  const AttentionArgs& args;
  HeadPair pair;
  int warp_row, first;
};

/// One that keeps queries. Under a causal mask the last rows take longest, so they go first.
template <class Tiles>
struct QueryBlock : TileBlock<Tiles> {
  using T = typename Tiles::Element;
  using TileBlock<Tiles>::args, TileBlock<Tiles>::pair, TileBlock<Tiles>::first;

  __forceinline__ QueryBlock(const AttentionArgs& arguments, const BlockOrder& order)
      : TileBlock<Tiles>(arguments, order, true),
        sight(Sight::of_rows<Tiles>(args, pair, first)),
        masker(masker_of_rows<typename Tiles::Mask>(args, pair, first + this->warp_row)) {}

  Query query(int r) const { return {args, pair, this->row(r)}; }
  bool has_query(int r) const { return this->row(r) < args.rows; }

  template <class Shared>
  __forceinline__ void fill_rows(Shared tile, const HeadTensor& tensor, int width) const {
    tile.template fill<Tiles::kThreads>(
        [&](int row) { return Query(args, pair, first + row).template row_of<T>(tensor); },
        args.rows - first, width);
  }

  /// Hides what must be hidden of a step's scores, and turns them into weights.
  __forceinline__ float2 weigh(Fragment<Tiles::kStep>& scores, int key) {
    masker.apply(scores, args.keys, sight, key, args.scale);
    return softmax.weigh(scores);
  }

  const Sight sight;
  const Masker<typename Tiles::Mask> masker;
  RunningSoftmax softmax{Tiles::pending_scale(args)};
};

}  // namespace brazen::cuda
