#pragma once

// Reads rows of bytes with a lane for each row: vector i holds 32-bit word i of every row.

#include "cpu/quant/quantized_kernels.h"
#include "cpu/simd/quads.h"
#include "cpu/simd/quantized_parts.h"

namespace brazen::cpu::BRAZEN_ISA {

inline constexpr int kCacheLine = 64;
/// In each of kLanes streams, this many bytes ahead cover the latency of memory.
inline constexpr int64_t kPrefetchDistance = 4 * kCacheLine;

/// Prefetches as much of one stream as `bytes` of each lane's row come to.
BRAZEN_INLINE void prefetch_one_stream(const std::byte* start, int64_t bytes) {
#pragma GCC unroll 16
  for (int64_t at = 0; at < bytes * kLanes; at += kCacheLine) __builtin_prefetch(start + at);
}

/// Prefetches kLanes rows a little at a time, so that memory works while the arithmetic does.
struct Prefetcher {
  const std::byte* next;  ///< In the first stream.
  int64_t stride;         ///< From one stream to the next, or 0 if there is only one.
  int64_t turn = 0;

  /// A turn takes a quarter of the streams, so there is one for every quarter of a line.
  static constexpr int64_t kTurn = kCacheLine / 4;

  /// Goes on by `bytes` of each row.
  BRAZEN_INLINE void advance(int64_t bytes) {
    if (stride != 0) return advance_streams(bytes);
    prefetch_one_stream(next, bytes);
    next += bytes * kLanes;
  }

  BRAZEN_INLINE void advance_streams(int64_t bytes) {
#pragma GCC unroll 1
    for (int64_t at = 0; at < bytes; at += kTurn) {
      const std::byte* first = next + at + (turn++ & 3) * stride;
      for (int lane = 0; lane < kLanes; lane += 4) __builtin_prefetch(first + lane * stride, 0, 2);
    }
    next += bytes;
  }
};

/// A row of one array for each lane.
struct RowLanes {
  const std::byte* first;
  int64_t stride;      ///< From one lane's row to the next lane's.
  const int64_t* ids;  ///< If not null, a lane's row is this many strides from `first`.
  int64_t count;       ///< The lanes that have a row. The others read zeros.
  /// The bytes that can be read in place, from the start of each row, without leaving the array.
  int64_t readable;
  int64_t ahead = 0;  ///< Reading a line prefetches the one this many bytes on, unless this is 0.
  /// Whether reading instead prefetches the kLanes rows that start `ahead` bytes on, as one stream.
  bool one_stream = false;

  /// For a kernel with enough arithmetic to spread the prefetching over, in place of the reads.
  /// Each line is then asked for a little later than a read would, so it is asked further ahead.
  Prefetcher take_over_prefetching(int64_t distance = kPrefetchDistance * 3 / 2) {
    const Prefetcher prefetcher{first + (one_stream ? ahead : distance), one_stream ? 0 : stride};
    ahead = 0;
    return prefetcher;
  }
};

/// A row of a packed matrix for each lane.
struct MatrixLanes {
  /// Takes `count` rows that are `spacing` apart, from `first` on.
  void point_at(const PackedMatrix& w, int64_t first, int64_t count, int64_t spacing = 1);
  /// Takes the `count` rows that `ids` names.
  void point_at(const PackedMatrix& w, const int64_t* ids, int64_t count);

  /// Makes reading prefetch the same columns this many rows on.
  void prefetch_rows_on(int64_t rows) {
    for (RowLanes* array : {&codes, &scales, &biases}) array->ahead = rows * array->stride;
  }
  /// Prefetches the bytes that come before those that reading will.
  void prefetch_start() const;

  /// Stores each lane's number in the column of one of `out`'s rows that matches the lane's row.
  void store(F32 numbers, const FloatRows& out, int64_t token) const;

  const PackedMatrix* matrix;
  int64_t first_row, row_spacing;
  RowLanes codes, scales, biases;
  /// Whether `read_scales` clears the last two bits of float32 scales (see int8_steps.h).
  bool shortens_scales = false;
};

/// Whether each row's codes start where those of the row before it end.
BRAZEN_INLINE bool rows_adjoin(const PackedMatrix& w) {
  return w.codes.stride == w.columns / w.format->group_size * w.format->block_bytes;
}

/// Calls `body(lanes)` until it has seen rows [first, last), in the order that memory serves best.
///
/// With `one_stream`, the lanes take neighbouring rows while the next are prefetched in the order
/// of their addresses. Otherwise each lane goes through a stretch of rows of its own, which gives
/// the processor's prefetcher kLanes sequential streams to follow.
template <class Body>
BRAZEN_INLINE void stream_rows(const PackedMatrix& w, int64_t first, int64_t last, bool one_stream,
                               const Body& body) {
  one_stream = one_stream && rows_adjoin(w);
  MatrixLanes lanes;
  for (const int64_t start = first; first < last;) {
    const int64_t count = least(kLanes, last - first);
    int64_t stretch = one_stream ? 1 : (last - first) / count;
    // Streams that are a large power of two apart would compete for the same cache sets.
    if (stretch % 4 == 0) --stretch;
    for (int64_t row = first; row < first + stretch; ++row) {
      lanes.point_at(w, row, count, stretch);
      if (one_stream) {
        lanes.codes.one_stream = lanes.scales.one_stream = lanes.biases.one_stream = true;
        lanes.prefetch_rows_on(row + count < last ? kLanes : 0);
      } else {
        lanes.codes.ahead = kPrefetchDistance;
        lanes.scales.ahead = lanes.biases.ahead = kPrefetchDistance / 2;
      }
      if (row == (one_stream ? start : first)) lanes.prefetch_start();
      body(lanes);
    }
    first += stretch * count;
  }
}

/// A piece is 16 bytes: the width within which shuffles are cheap.
inline constexpr int kPiece = 16;

/// One piece from each of four rows, or of as many as a vector has room for.
BRAZEN_INLINE U32 join_pieces(const std::byte* row, [[maybe_unused]] int64_t gap) {
#if BRAZEN_LANES == 16
  __m512i joined = _mm512_castsi128_si512(load<__m128i>(row));
  joined = _mm512_inserti32x4(joined, load<__m128i>(row + gap), 1);
  joined = _mm512_inserti32x4(joined, load<__m128i>(row + 2 * gap), 2);
  return as<U32>(_mm512_inserti32x4(joined, load<__m128i>(row + 3 * gap), 3));
#elif BRAZEN_LANES == 8
  return as<U32>(_mm256_set_m128i(load<__m128i>(row + gap), load<__m128i>(row)));
#else
  return load<U32>(row);
#endif
}

/// Words are read four at a time, so up to three spare ones follow those asked for.
constexpr int64_t words_for(int64_t bytes) { return (bytes + 15) / 16 * 4; }

/// The most bytes that `read_words` takes.
inline constexpr int64_t kMaxRead = 272;

/// Transposes bytes [offset, offset + bytes) of each row into `words_for(bytes)` vectors.
void read_words(const RowLanes& lanes, int64_t offset, int64_t bytes, U32* words);

/// The most values whose scales `read_scales` takes.
inline constexpr int64_t kSection = 8 * kSpan;

/// Reads the scales, and any biases, that a format keeps in arrays of their own for values
/// [first, first + count). Each output needs room for the groups of kSection values.
void read_scales(const MatrixLanes& lanes, int64_t first, int64_t count, F32* scales, F32* biases);

/// Transposes a square of kLanes vectors in place.
void transpose_square(F32* vectors);

}  // namespace brazen::cpu::BRAZEN_ISA
