#pragma once

// Tiles of packed weights in shared memory. Whatever the format's alignment, they come from global
// memory in whole chunks and long runs, and the decoder's narrow loads then cost little.

#include "cuda/kernels/quant/decoders.cuh"
#include "cuda/kernels/quant/few_rows_args.h"
#include "cuda/kernels/tensor_core.cuh"

namespace brazen::cuda {

/// Starts to copy the first `bytes` of a chunk, which may be none, and fills the rest with zeros.
__forceinline__ void copy_chunk(uint32_t shared, const uint8_t* global, int bytes = kChunk) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared), "l"(global),
               "r"(bytes)
               : "memory");
#else
  auto* const destination = static_cast<uint8_t*>(__cvta_shared_to_generic(shared));
  copy_async(destination, global, bytes == kChunk);
#pragma unroll 1
  for (int i = 0; i < bytes % kChunk; ++i) destination[i] = global[i];
#endif
}

/// Asks for the whole chunks among these bytes to be brought to the second-level cache.
__forceinline__ void prefetch_range(const uint8_t* start, int bytes) {
#if __CUDA_ARCH__ >= 900
  const int skipped = -reinterpret_cast<uint64_t>(start) % kChunk;
  if (bytes - skipped < kChunk) return;
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(start + skipped),
               "r"((bytes - skipped) & -kChunk));
#endif
}

/// One array's part of a tile: `kBytes` of each row, where `kAlignment` is what rows start on.
template <int kBytes, int kAlignment>
struct StagedArray {
  static constexpr int kPitch = staged_pitch(kBytes);
  static constexpr bool kIsAligned = kAlignment == kChunk && kBytes % kChunk == 0;

  /// Bytes keep their place in a chunk.
  static int skew(const uint8_t* row, int step) {
    return kIsAligned ? 0 : (reinterpret_cast<uint64_t>(row) + step * (kBytes % kChunk)) % kChunk;
  }

  /// `kLanes` threads copy one row. What lies past its end becomes zeros.
  template <int kLanes>
  static void copy(uint32_t shared, const uint8_t* row, int row_bytes, int step, int lane) {
    constexpr int kStride = kLanes * kChunk, kMost = kIsAligned ? kBytes : kBytes + kChunk - 1;
    const int skipped = skew(row, step), first = lane * kChunk - skipped;
    const int offset = step * kBytes + first;
    const uint8_t* const source = row + offset;
    shared += lane * kChunk;
    if (step * kBytes - skipped + ((kBytes + skipped + kChunk - 1) & -kChunk) <= row_bytes) {
#pragma unroll
      for (int at = 0; at < kMost; at += kStride) {
        if (at + kStride <= kBytes || first + at < kBytes) copy_chunk(shared + at, source + at);
      }
    } else {
#pragma unroll 1
      for (int at = 0; first + at < kBytes; at += kStride)
        copy_chunk(shared + at, source + at, min(max(row_bytes - offset - at, 0), kChunk));
    }
  }
};

/// `kThreads` threads copy a tile, each from the one row that `own_row` names.
template <class D, int kRows, int kColumns, int kThreads>
struct StagedTile {
  using Codes = StagedArray<kColumns / D::kGroup * D::kGroupBytes, D::kAlignment>;
  using Scales = StagedArray<kColumns / D::kGroup * D::kScaleBytes, 1>;
  static constexpr bool kHasBiases = D::kHasBias && D::kScaleBytes > 0;
  static constexpr int kScalesAt = kRows * Codes::kPitch;
  static constexpr int kBiasesAt = kScalesAt + kRows * Scales::kPitch;
  static constexpr int kBytes = kBiasesAt + (kHasBiases ? kRows * Scales::kPitch : 0);
  static constexpr int kLanes = kThreads / kRows;

  static int own_row() { return threadIdx.x / kLanes; }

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

  /// Starts on columns `step * kColumns` and up.
  static void copy(uint32_t tile, const Packed& row, int step) {
    visit(row, row.columns, [&]<class Array>(Array, int at, const uint8_t* start, int bytes) {
      Array::template copy<kLanes>(tile + at + own_row() * Array::kPitch, start, bytes, step,
                                   threadIdx.x % kLanes);
    });
  }

  /// Asks for the start of a row to be brought to the second-level cache.
  static void prefetch(const Packed& row, int columns, int line) {
    visit(row, columns, [&](auto, int, const uint8_t* start, int bytes) {
#pragma unroll 1
      for (int at = threadIdx.x % kLanes * line; at < bytes; at += kLanes * line)
        asm volatile("prefetch.global.L2 [%0];" ::"l"(start + at));
    });
  }

  /// Row `r` of the tile, which was copied from `row`.
  static Packed row_of(const uint8_t* tile, int r, const Packed& row, int step) {
    return {.codes = tile + r * Codes::kPitch + Codes::skew(row.codes, step),
            .scales = tile + kScalesAt + r * Scales::kPitch + Scales::skew(row.scales, step),
            .biases = tile + kBiasesAt + r * Scales::kPitch + Scales::skew(row.biases, step),
            .columns = kColumns};
  }
};

}  // namespace brazen::cuda
