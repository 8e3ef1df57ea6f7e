#pragma once

// Which rows a block of any attention kernel has, and their softmax.

#include "cuda/kernels/attention/key_values.cuh"
#include "cuda/kernels/attention/mask_spans.cuh"
#include "cuda/kernels/attention/tile_mma.cuh"
#include "cuda/kernels/reduce/online_softmax.cuh"

namespace brazen::cuda {

/// A kernel's compile-time choices. The widths are the tiles', which may pad the heads'. A block
/// keeps kWarpRows rows for each warp, and goes through the other side kStep positions at a time.
template <class ElementType, class MaskType, int kMmaKind, int kKeyColumns, int kValueColumns,
          int kWarps, int kStepRows, int kStageCount, int kScoreOptions = 0>
struct AttentionTraits {
  using Args = AttentionArgs;
  using Element = ElementType;
  using Mask = MaskType;
  using Scores = ScoreMod<Mask, kScoreOptions, Element>;
  using Mma = TileMma<Element, kMmaKind>;
  static constexpr int kKind = kMmaKind, kKeyWidth = kKeyColumns, kValueWidth = kValueColumns;
  static constexpr int kStep = kStepRows, kStages = kStageCount;
  static constexpr int kThreads = kWarps * kWarp, kRows = kWarps * kWarpRows;
};

struct Query {
  template <class T>
  T* row_of(const HeadTensor& tensor) const {
    return tensor.row<T>(batch, head, position);
  }

  /// Its place in a row-major (B, H, L).
  int64_t number(const AttentionArgs& args) const {
    return (int64_t{batch} * args.heads + head) * args.queries + position;
  }

  int batch, head, position;
};

/// Which of the `count` blocks that share a tile's keys this is. `tile` numbers their counter, and
/// `partials` is where their results meet.
struct KeySplit {
  int index, count, tile;
  float* partials;
};

/// A block's pair, and the first of its rows, which may be queries or keys.
template <class Traits>
struct Block {
  using Args = typename Traits::Args;
  /// Where the rows of a head lie.
  template <class T>
  using Located = decltype(rows_of_head<T>(Args{}, {}, 0, 0, 0));
  using Rows = HeadRows<Located<typename Traits::Element>, Traits::kThreads>;

  /// In a batch of one.
  __forceinline__ Block(const Args& arguments, int head, int first_row)
      : args(arguments), batch(0), kv_head(head), first(first_row) {}

  /// The one that its place in the grid gives.
  __forceinline__ Block(const Args& arguments, bool last_first) : args(arguments) {
    int section = blockIdx.x;
    const int in_section = args.section.split(section), tile = args.tiles.split(section);
    batch = section * static_cast<int>(args.section.divisor) + in_section;
    kv_head = args.kv_heads.split(batch);
    first = (last_first ? static_cast<int>(args.tiles.divisor) - 1 - tile : tile) * Traits::kRows;
  }

  /// The number of one of this lane's two rows.
  int row(int r) const { return first + warp_row + lane_row(r); }

  /// Rows past the pair's last stand for the last.
  __forceinline__ Query query_at(int row) const {
    int position = min(row, args.rows - 1);
    const int head = kv_head * args.group_size + args.group.split(position);
    return {batch, head, position};
  }

  template <class T = typename Traits::Element>
  __forceinline__ Located<T> locate(const HeadTensor& tensor, int column = 0) const {
    return rows_of_head<T>(args, tensor, batch, kv_head, column);
  }
  Rows keys() const { return {locate(args.k), args.key_width}; }
  Rows values(int column = 0) const { return {locate(args.v, column), args.value_width - column}; }

  const Args& args;
  const int warp_row = Traits::kThreads > kWarp ? warp_in_block() * kWarpRows : 0;
  const FastExp exp{ScoreMod<typename Traits::Mask>::pending_scale(args.scale)};
  int batch, kv_head, first;
};

/// One whose rows are queries. Under a causal mask the last rows take longest, so they go first.
template <class Traits>
struct QueryBlock : Block<Traits> {
  using T = typename Traits::Element;
  using Mask = typename Traits::Mask;
  using Block<Traits>::args, Block<Traits>::first, Block<Traits>::query_at, Block<Traits>::exp;

  __forceinline__ explicit QueryBlock(const AttentionArgs& arguments)
      : Block<Traits>(arguments, true) {}
  __forceinline__ QueryBlock(const typename Traits::Args& arguments, int head, int first_row)
      : Block<Traits>(arguments, head, first_row) {}

  Query query(int r) const { return query_at(this->row(r)); }
  bool has_query(int r) const { return this->row(r) < args.rows; }

  __forceinline__ void load_rows(auto tile, const HeadTensor& tensor, int width) const {
    tile.template fill<Traits::kThreads>(
        [&](int row) { return query_at(first + row).template row_of<T>(tensor); },
        args.rows - first, width);
  }

  /// How many of the block's keys each split takes, in whole steps.
  int keys_of_split(int step, int splits) const {
    const int round = splits * step;
    return (max(0, span.end - span.begin) + round - 1) / round * step;
  }

  /// Turns a step's scores into exponentials, and gives what rescales each row's earlier sums. The
  /// four lanes of a row each sum their own, until `softmax_of` adds them up.
  __forceinline__ Pack<float, 2> softmax_step(Fragment<Traits::kStep>& scores, int key) {
    score_mod(scores, key);
    const auto update = [&](int r) {
      return softmax[r].template update<Traits::kStep / 4>(
          [&](int i) -> float& { return scores[i / 2][2 * r + i % 2]; }, exp,
          [](float max) { return warp_reduce<4>(max, Fmax{}); });
    };
    return {update(0), update(1)};
  }
  OnlineSoftmax softmax_of(int r) const { return {softmax[r].max, warp_sum<4>(softmax[r].sum)}; }

  /// The sink's term of the sum. It may be infinite, which leaves the keys nothing.
  __forceinline__ float sink_term(OnlineSoftmax row, int head) const {
    if (args.sinks == nullptr) return 0;
    const float sink = widen(static_cast<const T*>(args.sinks)[head]);
    return FastExp()(sink - row.max * score_mod.pending_scale(args.scale));
  }

  /// Turns exponentials into probabilities, or gives the output if no key was seen.
  __forceinline__ float normalizer(OnlineSoftmax row, int head) const {
    return row.sum == 0 ? args.empty_output : 1 / (row.sum + sink_term(row, head));
  }

  __forceinline__ Span span_of_mask() const {
    const auto join = [](Span a, Span b) {
      return Span{min(a.begin, b.begin), max(a.end, b.end), max(a.unmasked_begin, b.unmasked_begin),
                  min(a.unmasked_end, b.unmasked_end)};
    };
    Span all{args.keys.count, 0, 0, args.keys.count};
#pragma unroll
    for (int row = 0; row < Traits::kRows; row += kWarp) {
      const Query query = query_at(first + (row + threadIdx.x % kWarp) % Traits::kRows);
      all = join(all, *query.row_of<Span>(args.spans));
    }
    return warp_reduce(all, join);
  }

  const Span span = visible_span<Mask>(
      args.keys, query_at(first).position, query_at(first + Traits::kRows - 1).position,
      args.spans.data != nullptr, [this](Span) { return span_of_mask(); });
  const typename Traits::Scores score_mod{
      args.keys,
      span,
      args.scale,
      {query(0).position, query(1).position},
      {query(0).template row_of<Mask>(args.mask), query(1).template row_of<Mask>(args.mask)},
      1,
      args.first_scale,
      args.fill};
  OnlineSoftmax softmax[2] = {OnlineSoftmax::empty(), OnlineSoftmax::empty()};
};

}  // namespace brazen::cuda
