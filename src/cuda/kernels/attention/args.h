#pragma once

// A pair is a batch entry and a KV head. Its rows are the queries that read that head, ordered by
// position and then by query head, so that a tile of rows shares every key that it reads (GQA
// packing). With four query heads to a KV head:
//
//   row        0  1  2  3  4  5  6  7  8 ...
//   position   0  0  0  0  1  1  1  1  2
//   head       0  1  2  3  0  1  2  3  0

#include "cuda/kernels/rowwise/args.h"

namespace brazen::cuda {

/// What multiplies tiles: ordinary float32 arithmetic, `mma`, or `wgmma`.
enum MmaKind : int { kSimt, kMma, kWgmma };

/// Flags for what plain attention does not ask of scores: see AttentionArgs.
enum ScoreOptions : int { kCapped = 1, kFilled = 2, kScaledFirst = 4 };

/// Kernels count positions in 32 bits.
inline constexpr int kMaxPositions = 1 << 29;
/// A warp works on this many rows of scores.
inline constexpr int kWarpRows = 16;
inline constexpr int kMaxDecodeWarps = 8, kSpanThreads = 128, kRopeThreads = 128;
/// The floats after a partial result's sums: its OnlineSoftmax, and padding.
inline constexpr int kPartialExtra = 4;
/// In `flash_attention` each of a row's four lanes keeps an OnlineSoftmax of its own.
inline constexpr int kLaneSoftmaxes = 8;

/// A warp has registers for this many columns of sums. Wider heads take a block for each slice.
inline constexpr int kMaxSliceWidth = 256;
constexpr int slice_width(int width) { return width < kMaxSliceWidth ? width : kMaxSliceWidth; }

/// Among how many blocks `flash_attention` may split so many keys. Merging a split moves as many
/// bytes as 128 keys do, and one block merges them all.
constexpr int most_prefill_splits(int64_t keys) {
  if (keys < 2048) return 1;
  int splits = 4;
  while (int64_t{splits} * (splits + 1) < keys / 128) ++splits;
  return splits;
}

/// The shared memory that a row of a tile takes. Padding, or `wgmma`'s swizzle, puts neighbouring
/// rows in different banks.
constexpr int tile_row_bytes(int kind, int bytes) { return kind == kWgmma ? bytes : bytes + 16; }

/// (batch, head, position, feature), with dense features. Strides count elements.
struct HeadTensor {
  void* data;
  int64_t batch_stride, head_stride, position_stride;

#ifdef __CUDACC__
  template <class T>
  T* row(int64_t batch, int64_t head, int64_t position) const {
    return static_cast<T*>(data) +
           (batch * batch_stride + head * head_stride + position * position_stride);
  }
#endif
};

/// The scales and biases of packed rows. These, and the codes, have strides that count bytes.
struct GroupScales {
  HeadTensor scales, biases;
};

/// A causal mask or a sliding window: position p on one side sees [p + low, p + high) of the
/// `count` on the other.
struct Band {
  constexpr int begin(int p) const { return p + low > 0 ? p + low : 0; }
  constexpr int end(int p) const { return p + high < count ? p + high : count; }

  int low, high, count;
};

/// What some rows see. Scores outside [begin, end) are hidden from all of them, and those in
/// [unmasked_begin, unmasked_end) are left as they are for all.
struct alignas(16) Span {
  int begin, end, unmasked_begin, unmasked_end;
};

struct MaskSpanArgs {
  Lines mask;
  Span* spans;
  float fill, negligible;  ///< As in AttentionProblem.
};

/// But for a mask's, rows are whole aligned packs. The grid's x is tiles of rows, and its y slices.
struct AttentionArgs {
  HeadTensor q, k, v, out, mask;
  HeadTensor spans;   ///< Of the mask's rows, if their data is not null.
  const void* sinks;  ///< May be null.
  Band keys;          ///< As the queries see them.
  int heads, queries, rows, group_size, key_width, value_width;
  float scale;
  Divider group, kv_heads;
  /// Blocks go through a section of pairs whose keys fit the cache, a tile of each at a time.
  Divider section, tiles;
  /// For a forward kernel whose grid's z splits the keys.
  float* partials;
  int split_keys;
  /// With kCapped, a score is `scale * tanh(first_scale * q k)`. With kScaledFirst it is that
  /// without the tanh.
  float first_scale;
  float fill;          ///< With kFilled, the score of a key that a boolean mask hides.
  float empty_output;  ///< Of a query whose scores are all minus infinity.
  GroupScales key_groups, value_groups;
};

/// What the pass over the queries leaves, for each, to the pass over the keys.
struct alignas(16) QueryStatistics {
  float max, log2_sum;
  float delta;  ///< The dot product of the output and its cotangent.
};

struct AttentionBackwardArgs : AttentionArgs {
  HeadTensor d_out, d_q, d_k, d_v;
  QueryStatistics* statistics;  ///< This and `d_sinks` are row-major (B, H, L).
  float* d_sinks;
};

struct RopeAngles {
  const float* periods;  ///< If null, each is the one before divided by `ratio`.
  RowIntegers offsets;
  double rate, ratio;  ///< Turns for each position, at a period of 1.
};

struct RopeArgs {
  HeadTensor x, out;
  RopeAngles angles;
  int64_t threads, heads, heads_each, pairs, width;
  Divider parts, positions, head_groups;  ///< What a thread's number is made of, innermost first.
  int64_t traditional;
};

}  // namespace brazen::cuda
