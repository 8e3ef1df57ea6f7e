#pragma once

// Interleaves kLanes rows of weights as they are read, so that a decoder has a lane for each row.
// Other libraries repack their weights like this once, when they load them.
//
//   row 0   a0 a1 a2 a3 ...        words[0] = a0 b0 c0 ...
//   row 1   b0 b1 b2 b3 ...   ->   words[1] = a1 b1 c1 ...      (each is 32 bits)
//   row 2   c0 c1 c2 c3 ...        words[2] = a2 b2 c2 ...

#include "cpu/quant/quantized_kernels.h"
#include "cpu/simd/base/bytes.h"
#include "cpu/simd/base/rows.h"

namespace brazen::cpu::BRAZEN_ISA {

/// In each of kLanes streams, this many bytes ahead cover the latency of memory.
inline constexpr int64_t kPrefetchDistance = 4 * kCacheLine;
/// And so many in one stream.
inline constexpr int64_t kShortestLead = 96 * kCacheLine;

/// Words are read four at a time, so up to three spare ones follow those asked for.
constexpr int64_t words_for(int64_t bytes) { return (bytes + 15) / 16 * 4; }
/// The most bytes that `interleave` takes, and the most values that `read_scales` does.
inline constexpr int64_t kMaxRead = 272, kSection = 8 * kChunk;

/// The E8M0 scale in byte `index` of each lane.
BRAZEN_INLINE F32 e8m0_of(U32 word, int index) {
  const U32 code = byte_of(word, index);
  // One more bit turns zero into 2^-127, and infinity into NaN.
  return as<F32>(code << 23 | (as<U32>((code == 0U) | (code == 0xffU)) & 1U << 22));
}

/// Prefetches kLanes rows a little at a time, so that memory works while the arithmetic does.
struct Prefetcher {
  const std::byte* next;  ///< In the first stream.
  int64_t stride;         ///< From one stream to the next, or 0 if there is only one.
  int64_t bursts = 0;

  /// A burst takes a quarter of the streams, so there is one for every quarter of a line.
  static constexpr int64_t kBurst = kCacheLine / 4;

  /// Goes on by `bytes` of each row.
  BRAZEN_INLINE void advance(int64_t bytes) {
    if (stride != 0) return advance_streams(bytes);
    prefetch_bytes<kL1>(next, bytes * kLanes);
    next += bytes * kLanes;
  }

  BRAZEN_INLINE void advance_streams(int64_t bytes) {
#pragma GCC unroll 1
    for (int64_t at = 0; at < bytes; at += kBurst) {
      const std::byte* first = next + at + (bursts++ & 3) * stride;
      for (int lane = 0; lane < kLanes; lane += 4)
        __builtin_prefetch(first + lane * stride, 0, kL2);
    }
    next += bytes;
  }
};

/// A row of one array for each lane.
struct ByteLanes {
  const std::byte* first;
  int64_t stride;      ///< From one lane's row to the next lane's.
  const int64_t* ids;  ///< If not null, a lane's row is this many strides from `first`.
  int64_t count;       ///< The lanes that have a row. The others read zeros.
  /// The bytes that can be read in place, from the start of each row, without leaving the array.
  int64_t readable;
  int64_t ahead = 0;  ///< Reading a line prefetches the one this many bytes on, unless this is 0.
  /// Whether reading instead prefetches the kLanes rows that start `ahead` bytes on, as one stream.
  bool one_stream = false;

  /// Writes bytes [offset, offset + bytes) of each row to `words_for(bytes)` vectors.
  void interleave(int64_t offset, int64_t bytes, U32* words) const;

  /// For a kernel with enough arithmetic to spread the prefetching over, in place of the reads.
  /// Each line is then asked for a little later than a read would, so it is asked further ahead.
  Prefetcher take_over_prefetching(int64_t distance) {
    const Prefetcher prefetcher{first + (one_stream ? ahead : distance), one_stream ? 0 : stride};
    ahead = 0;
    return prefetcher;
  }
};

/// A row of a packed matrix for each lane.
struct RowGroup {
  /// Takes `count` rows that are `spacing` apart, from `first` on.
  void point_at(int64_t first, int64_t count, int64_t spacing = 1);
  /// Takes the `count` rows that `ids` names.
  void point_at(const int64_t* ids, int64_t count);

  /// Makes reading prefetch the same columns this many rows on.
  void prefetch_rows_on(int64_t rows) {
    for (ByteLanes* array : {&codes, &scales, &biases}) array->ahead = rows * array->stride;
  }
  /// Prefetches the bytes that come before those that reading will.
  void prefetch_start() const;

  /// Reads the scales, and any biases, that a format keeps in arrays of their own for values
  /// [first, first + count). Each output needs room for the groups of kSection values.
  void read_scales(int64_t first, int64_t count, F32* scales_out, F32* biases_out) const;

  const PackedMatrix* matrix;
  /// Whether `read_scales` clears the last two bits of float32 scales, as `step_term` needs.
  bool shortens_scales;
  int64_t first_row, row_spacing;
  ByteLanes codes, scales, biases;
};

/// Points `rows` at each group of rows [first, last) in turn, and calls `body()`.
///
/// With `one_stream`, the lanes take neighbouring rows while the next are prefetched in the order
/// of their addresses. Otherwise each lane goes through a stretch of rows of its own, which gives
/// the processor's prefetcher kLanes sequential streams to follow.
template <class Body>
BRAZEN_INLINE void stream_rows(RowGroup& rows, int64_t first, int64_t last, bool one_stream,
                               const Body& body) {
  for (const int64_t start = first; first < last;) {
    const int64_t count = least(kLanes, last - first);
    int64_t stretch = one_stream ? 1 : (last - first) / count;
    // Streams that are a large power of two apart would compete for the same cache sets.
    if (stretch % 4 == 0) --stretch;
    for (int64_t row = first; row < first + stretch; ++row) {
      rows.point_at(row, count, stretch);
      if (one_stream) {
        rows.codes.one_stream = rows.scales.one_stream = rows.biases.one_stream = true;
        // Short rows are done too soon for the next kLanes to cover the latency of memory.
        const bool are_short = rows.codes.stride * kLanes < kShortestLead;
        rows.prefetch_rows_on(row + count >= last ? 0 : are_short ? 2 * kLanes : kLanes);
      } else {
        rows.codes.ahead = kPrefetchDistance;
        rows.scales.ahead = rows.biases.ahead = kPrefetchDistance / 2;
      }
      if (row == (one_stream ? start : first)) rows.prefetch_start();
      body();
    }
    first += stretch * count;
  }
}

}  // namespace brazen::cpu::BRAZEN_ISA
