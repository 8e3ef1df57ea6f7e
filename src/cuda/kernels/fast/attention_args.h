#pragma once

// Arguments of the attention kernels.
//
// A pair is a batch entry and a key head. Its rows are the queries that read that head, ordered by
// position and then by query head, so that a tile of rows shares every key that it reads.

#include "cuda/kernels/fast/row_args.h"
#include "cuda/kernels/scheduler/args.h"

namespace brazen::cuda {

/// What multiplies tiles: ordinary float32 arithmetic, `mma`, or `wgmma`.
enum ProductUnit : int { kByLanes, kByWarps, kByWarpgroups };

/// A warp works on this many rows of scores.
inline constexpr int kWarpRows = 16;
inline constexpr int kMaxDecodeWarps = 8;
/// The floats after a partial result's sums: its largest score, its total weight, and padding.
inline constexpr int kPartialExtra = 4;

/// A warp has registers for this many columns of sums. Wider heads take a block for each slice.
inline constexpr int kMaxSumWidth = 256;
constexpr int summed_width(int width) { return width < kMaxSumWidth ? width : kMaxSumWidth; }

/// The shared memory that a row of a tile takes. Padding, or `wgmma`'s swizzle, puts neighbouring
/// rows in different banks.
constexpr int tile_row_bytes(int unit, int bytes) {
  return unit == kByWarpgroups ? bytes : bytes + 16;
}

/// Rows are dense, and but for a mask's they are whole aligned packs.
struct HeadTensor {
  void* data;
  HeadStrides strides;

#ifdef __CUDACC__
  template <class T>
  T* row(int batch, int head, int position) const {
    return static_cast<T*>(data) + strides.offset(batch, head, position);
  }
#endif
};

/// Position p on one side sees [p + low, p + high) of the `count` on the other.
struct Band {
  constexpr int begin(int position) const { return position + low > 0 ? position + low : 0; }
  constexpr int end(int position) const {
    return position + high < count ? position + high : count;
  }

  int low, high, count;
};

/// The keys that a row of a mask shows lie in [begin, end). It leaves the scores of all those in
/// [plain_begin, plain_end) as they are.
struct alignas(16) MaskSpan {
  int begin, end, plain_begin, plain_end;
};

inline constexpr int kSpanThreads = 128;

struct MaskSpanArgs {
  DenseRows mask;
  MaskSpan* spans;
  int rows, keys;
};

struct AttentionArgs {
  HeadTensor q, k, v, out, mask;
  HeadTensor spans;   ///< The mask's MaskSpans, if their data is not null.
  const void* sinks;  ///< May be null.
  Band keys;          ///< As the queries see them.
  int heads, queries, rows, group_size, key_width, value_width;
  float scale;
  Divider group, key_heads;
};

/// Blocks go through a section of pairs whose keys fit the cache, a tile of each at a time.
struct BlockOrder {
  Divider section, tiles;
};

struct PrefillArgs {
  AttentionArgs attention;
  BlockOrder order;
};

/// The grid is tiles of rows, by slices of the values' width, by splits of the keys.
struct DecodeArgs {
  AttentionArgs attention;
  float* partials;
  Divider row_tiles;
  int split_keys;
};

/// What the pass over the queries leaves, for each, to the pass over the keys.
struct alignas(16) QueryStatistics {
  float largest, log_total;
  float mean;  ///< Of the probabilities' cotangents, under the probabilities.
};

struct AttentionBackwardArgs {
  AttentionArgs attention;
  BlockOrder order;
  HeadTensor cotangent, of_q, of_k, of_v;
  QueryStatistics* statistics;  ///< This and the shares are row-major (B, H, L).
  float* sink_shares;
};

}  // namespace brazen::cuda
