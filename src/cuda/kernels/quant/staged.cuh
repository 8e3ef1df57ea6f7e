#pragma once

// Tiles of packed weights in shared memory. Whatever the format's alignment, they come from global
// memory in whole chunks and long runs, and the decoder's narrow loads then cost little.

#include "cuda/kernels/mma/fragment.cuh"
#include "cuda/kernels/quant/decoders.cuh"
#include "cuda/kernels/quant/few_rows_args.h"

namespace brazen::cuda {

inline constexpr int kCacheLine = 128;

__forceinline__ unsigned low_bits(const void* address) {
  return reinterpret_cast<uint64_t>(address);
}

/// One array's part of a tile: `kBytes` of each row, which `kSplit` warps share. `kAlignment` is
/// what rows start on.
template <int kBytes, int kSplit, int kAlignment, bool kInBulk>
struct StagedArray {
  static constexpr int kPitch = staged_pitch(kBytes);
  static constexpr bool kIsAligned = kAlignment == kChunk && kBytes % kChunk == 0;

  /// Bytes keep their place in a chunk. This gives it for one of a row's steps.
  static unsigned skew(unsigned address, int step) {
    return kIsAligned ? 0 : (address + step * (kBytes % kChunk)) % kChunk;
  }

  /// `kLanes` threads copy one row. Both addresses include `lane` chunks. Unless the step is known
  /// to be `kInside` the row, zeros follow its end for as far as one warp reads.
  template <int kLanes, bool kInside>
  static void copy(uint32_t shared, const uint8_t* row, int row_bytes, unsigned step, int lane,
                   Mbarrier done) {
    constexpr int kStride = kLanes * kChunk, kMost = kIsAligned ? kBytes : kBytes + kChunk - 1;
    const uint8_t* source = row + uint64_t{step} * kBytes;
    const int skipped = skew(low_bits(row), step), first = lane * kChunk;
    source -= skipped;
    // These count from the start of the first chunk.
    const int end = kBytes + skipped, row_end = row_bytes - step * kBytes + skipped;
    int copied = 0;
    if constexpr (kInBulk) {
      copied = (kInside ? end + kChunk - 1 : min(end + kChunk - 1, row_end)) & -kChunk;
      if (lane == 0 && copied > 0) {
        done.expect_tx(copied);
        tma_load(shared, source, copied, done);
      }
    }
    if constexpr (!kInside) {
#pragma unroll 1
      for (int at = copied; first + at < min(end, row_end + kBytes / kSplit); at += kStride) {
        const int bytes = min(max(row_end - first - at, 0), kChunk);
        // Even a copy of nothing gets an address in the row.
        cp_async_prefix(shared + at, source + (bytes > 0 ? at : -first), bytes);
      }
    } else if constexpr (!kInBulk) {
#pragma unroll
      for (int at = 0; at < kMost; at += kStride) {
        if (at + kStride <= kBytes || first + at < end) cp_async_prefix(shared + at, source + at);
      }
    }
  }

  /// Where rows `r` and `r + 8` of a tile are read.
  struct Rows {
    Rows(int r, const uint8_t* first, unsigned stride) {
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const int row = kAlignment > 1 ? r : r + 8 * i;
        starts[i] = r * kPitch + (kIsAligned ? 0 : (low_bits(first) + row * stride) % kChunk);
      }
    }
    int at(int i, int step) const {
      const int start =
          kBytes % kChunk == 0 ? starts[i] : (starts[i] & -kChunk) + skew(starts[i], step);
      return start + i * 8 * kPitch;
    }
    int starts[2];
  };
};

/// `kThreads` threads copy a tile, each from the one row that `own_row` names.
template <class D, int kRowCount, int kWarpsAcross, int kThreadCount, bool kUsesCopyEngine>
struct StagedTile {
  static constexpr int kRows = kRowCount, kSplit = kWarpsAcross, kThreads = kThreadCount;
  static constexpr int kColumns = kSplit * kWarpColumns;
  static constexpr bool kInBulk = kUsesCopyEngine;
  using Codes = StagedArray<kColumns / D::kGroup * D::kGroupBytes, kSplit, D::kAlignment, kInBulk>;
  using Scales = StagedArray<kColumns / D::kGroup * D::kScaleBytes, kSplit, D::kScaleBytes, false>;
  static constexpr bool kHasBiases = D::kHasBias && D::kScaleBytes > 0;
  static constexpr int kScalesAt = kRows * Codes::kPitch;
  static constexpr int kBiasesAt = kScalesAt + kRows * Scales::kPitch;
  static constexpr int kBytes = kBiasesAt + (kHasBiases ? kRows * Scales::kPitch : 0);
  static constexpr int kLanes = kThreads / kRows;

  static int own_row() { return threadIdx.x % kThreads / kLanes; }

  /// Calls `visitor(array, where in the tile, start, bytes)` for the start of each of a row's
  /// arrays.
  template <class Visitor>
  static void visit(const Packed& row, unsigned columns, Visitor visitor) {
    const int groups = columns / D::kGroup;
    visitor(Codes{}, 0, row.codes, groups * D::kGroupBytes);
    if constexpr (D::kScaleBytes > 0)
      visitor(Scales{}, kScalesAt, row.scales, groups * D::kScaleBytes);
    if constexpr (kHasBiases) visitor(Scales{}, kBiasesAt, row.biases, groups * D::kScaleBytes);
  }

  /// What this thread copies from: its row, from its first chunk on.
  static Packed source_in(const Packed& w) {
    Packed row = w.from_row(own_row());
    const int first = threadIdx.x % kLanes * kChunk;
    row.codes += first;
    row.scales += first;
    row.biases += first;
    return row;
  }

  /// Starts on columns `step * kColumns` and up.
  template <bool kInside>
  static void copy(uint32_t tile, const Packed& source, int step, Mbarrier done) {
    const int lane = threadIdx.x % kLanes;
    visit(source, source.columns, [&]<class Array>(Array, int at, const uint8_t* start, int bytes) {
      Array::template copy<kLanes, kInside>(tile + at + own_row() * Array::kPitch + lane * kChunk,
                                            start, bytes, step, lane, done);
    });
  }

  /// Asks for the start of a row to be brought to the second-level cache.
  static void prefetch(const Packed& row, int columns) {
    visit(row, columns, [&](auto, int, const uint8_t* start, int bytes) {
#pragma unroll 1
      for (int at = threadIdx.x % kLanes * kCacheLine; at < bytes; at += kLanes * kCacheLine)
        prefetch_line(start + at);
    });
  }

  /// Rows `r` and `r + 8` of any tile of `w`. Tiles are a multiple of 16 rows apart, so their rows
  /// have the same places in a chunk.
  struct Rows {
    Rows(int r, const Packed& w)
        : codes(r, w.codes, w.code_stride),
          scales(r, w.scales, w.scale_stride),
          biases(r, w.biases, w.bias_stride) {}
    Packed at(const uint8_t* tile, int i, int step) const {
      return {.codes = tile + codes.at(i, step),
              .scales = tile + kScalesAt + scales.at(i, step),
              .biases = tile + kBiasesAt + biases.at(i, step),
              .columns = kColumns};
    }
    typename Codes::Rows codes;
    typename Scales::Rows scales, biases;
  };
};

}  // namespace brazen::cuda
