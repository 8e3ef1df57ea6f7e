#pragma once

// What every attention kernel does with a tile of scores: finds its rows, hides keys, and keeps a
// running softmax.

#include "cuda/kernels/fast/products.cuh"

namespace brazen::cuda {

struct NoMask {};

/// A kernel's compile-time choices. The widths are the tiles', which may pad the heads'. A block
/// keeps kWarpRows rows for each warp, and goes through the other side kStep positions at a time.
template <class ElementType, class MaskType, int kUnit, int kKeyColumns, int kValueColumns,
          int kWarps, int kStepRows, int kStageCount>
struct Tiling {
  using Element = ElementType;
  using Mask = MaskType;
  using Unit = Products<Element, kUnit>;
  static constexpr int kKeyWidth = kKeyColumns, kValueWidth = kValueColumns, kStep = kStepRows;
  static constexpr int kStages = kStageCount;
  static constexpr int kThreads = kWarps * kWarp, kRows = kWarps * kWarpRows;
  using Weights = typename Unit::template Weights<kStep>;
  using KeptKeys = Tile<Element, kUnit, kRows, kKeyWidth>;
  using KeptValues = Tile<Element, kUnit, kRows, kValueWidth>;
  using StepKeys = Tile<Element, kUnit, kStep, kKeyWidth>;
  using StepValues = Tile<Element, kUnit, kStep, kValueWidth>;

  /// What scores have yet to be multiplied by. With no mask to add, and a positive scale, that can
  /// wait until the exponential.
  static float pending_scale(const AttentionArgs& args) {
    return kIs<Mask, NoMask> ? args.scale : 1;
  }
};

struct HeadPair {
  __forceinline__ HeadPair(const AttentionArgs& args, int pair)
      : batch(pair), key_head(args.key_heads.split(batch)) {}

  template <class T>
  T* head_of(const HeadTensor& tensor) const {
    return tensor.row<T>(batch, key_head, 0);
  }

  int batch, key_head;
};

/// Rows past the last stand for the last.
struct Query {
  __forceinline__ Query(const AttentionArgs& args, HeadPair pair, int row)
      : batch(pair.batch),
        position(min(row, args.rows - 1)),
        head(pair.key_head * args.group_size + args.group.split(position)) {}

  template <class T>
  T* row_of(const HeadTensor& tensor) const {
    return tensor.row<T>(batch, head, position);
  }

  /// Its place in a row-major (B, H, L).
  int64_t number(const AttentionArgs& args) const {
    return (static_cast<int64_t>(batch) * args.heads + head) * args.queries + position;
  }

  int batch, position, head;
};

/// What a tile's rows see: any of them, and all of them with no need to read the mask.
struct Sight {
  /// Of the positions from `first` to `last`.
  template <class Mask>
  __forceinline__ static Sight of_band(Band band, int first, int last) {
    return {band.begin(first), band.end(last), band.begin(last),
            kIs<Mask, NoMask> ? band.end(first) : 0};
  }

  /// Of a pair's rows from `first` on. The whole warp must call this, and after `await_inputs` if
  /// there are spans.
  template <class Tiles>
  __forceinline__ static Sight of_rows(const AttentionArgs& args, HeadPair pair, int first) {
    using Mask = typename Tiles::Mask;
    const int earliest = Query(args, pair, first).position;
    const int latest = Query(args, pair, first + Tiles::kRows - 1).position;
    if (kIs<Mask, NoMask> || args.spans.data == nullptr) {
      return of_band<Mask>(args.keys, earliest, latest);
    }
    const auto join = [](Sight a, Sight b) {
      return Sight{min(a.begin, b.begin), max(a.end, b.end), max(a.common_begin, b.common_begin),
                   min(a.common_end, b.common_end)};
    };
    const Sight band = of_band<NoMask>(args.keys, earliest, latest);
    Sight all{args.keys.count, 0, 0, args.keys.count};
#pragma unroll
    for (int row = 0; row < Tiles::kRows; row += kWarp) {
      const Query query(args, pair, first + (row + threadIdx.x % kWarp) % Tiles::kRows);
      all = join(all, bit_cast<Sight>(*query.row_of<MaskSpan>(args.spans)));
    }
    return warp_reduce(all, join).within(band);
  }

  /// The whole warp must call this. The shuffle tells the compiler that its lanes agree.
  __forceinline__ Sight within(Sight other) const {
    return shuffle_from(
        Sight{max(begin, other.begin), min(end, other.end), max(common_begin, other.common_begin),
              min(common_end, other.common_end)},
        0);
  }

  bool is_common(int first, int count) const {
    return first >= common_begin && first + count <= common_end;
  }

  int begin, end, common_begin, common_end;
};

/// Hides scores, and applies the mask, in a lane's two rows.
template <class Mask>
struct Masker {
  /// The scores' columns start at `first`, and lie `stride` apart in the mask.
  template <int kCount>
  __forceinline__ void apply(float (&scores)[kCount][4], Band band, const Sight& sight, int first,
                             float scale, int64_t stride = 1) const {
    if (sight.is_common(first, 8 * kCount)) {
      if constexpr (!kIs<Mask, NoMask>) scale_rows(scores, {scale, scale});
      return;
    }
    const int own = first + lane_column();
    const int begins[] = {band.begin(positions[0]), band.begin(positions[1])};
    const int lengths[] = {max(0, band.end(positions[0]) - begins[0]),
                           max(0, band.end(positions[1]) - begins[1])};
    for_each_value(scores, [&](float& score, int r, int column) {
      const bool is_seen =
          static_cast<unsigned>(own - begins[r] + column) < static_cast<unsigned>(lengths[r]);
      if constexpr (kIs<Mask, NoMask>) {
        score = is_seen ? score : -kInfinity;
      } else {
        const auto value = widen(is_seen ? (rows[r] + own * stride)[column * stride] : Mask{});
        if constexpr (kIs<Mask, Bool>) {
          score = value != 0 ? score * scale : -kInfinity;
        } else {
          score = is_seen ? fmaf(score, scale, value) : -kInfinity;
        }
      }
    });
  }

  int positions[2];
  const Mask* rows[2];
};

/// For a warp whose rows of a pair start at `first`.
template <class Mask>
__forceinline__ Masker<Mask> masker_of_rows(const AttentionArgs& args, HeadPair pair, int first) {
  const Query upper(args, pair, first + lane_row(0)), lower(args, pair, first + lane_row(1));
  return {{upper.position, lower.position},
          {upper.row_of<Mask>(args.mask), lower.row_of<Mask>(args.mask)}};
}

/// One row's softmax so far. The largest score starts finite, so that differences are never NaN.
struct SoftmaxRow {
  /// The total with the sink's weight. It may be infinite, which leaves the keys nothing.
  template <class Tiles>
  __forceinline__ float total_with_sink(const AttentionArgs& args, int head) const {
    return args.sinks != nullptr ? total + sink_weight<Tiles>(args, head) : total;
  }

  template <class Tiles>
  __forceinline__ float sink_weight(const AttentionArgs& args, int head) const {
    const float sink = widen(static_cast<const typename Tiles::Element*>(args.sinks)[head]);
    return quick_exp2((sink - largest * Tiles::pending_scale(args)) * kLog2E);
  }

  /// Turns weights into probabilities, or into zeros if no key was seen.
  template <class Tiles>
  __forceinline__ float normalizer(const AttentionArgs& args, int head) const {
    return total == 0 ? 0 : 1 / total_with_sink<Tiles>(args, head);
  }

  float largest = -kLargestFloat, total = 0;
};

/// Each of a row's four lanes sums its own weights, until `row` adds them up.
class RunningSoftmax {
 public:
  __forceinline__ explicit RunningSoftmax(float pending_scale) : slope_(pending_scale * kLog2E) {}

  /// Turns scores into weights, and gives what each row's earlier sums must be multiplied by.
  template <int kCount>
  __forceinline__ float2 weigh(float (&scores)[kCount][4]) {
    float largest[] = {rows_[0].largest, rows_[1].largest}, factors[2];
    for_each_value(scores, [&](float score, int r, int) { largest[r] = fmaxf(largest[r], score); });
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      largest[r] = warp_reduce<4>(largest[r], [](float a, float b) { return fmaxf(a, b); });
      factors[r] = quick_exp2((rows_[r].largest - largest[r]) * slope_);
      rows_[r] = {largest[r], rows_[r].total * factors[r]};
    }
    for_each_value(scores, [&](float& score, int r, int) {
      score = quick_exp2((score - largest[r]) * slope_);
      rows_[r].total += score;
    });
    return {factors[0], factors[1]};
  }

  __forceinline__ SoftmaxRow row(int r) const {
    return {rows_[r].largest, warp_sum<4>(rows_[r].total)};
  }

 private:
  float slope_;
  SoftmaxRow rows_[2];
};

}  // namespace brazen::cuda
