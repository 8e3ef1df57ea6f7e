#pragma once

// Brings packed weights to shared memory, several steps ahead of their use.

#include "cuda/kernels/mma/fragment.cuh"
#include "cuda/kernels/quant/formats/formats.cuh"
#include "cuda/kernels/quant/gemm/tile.cuh"

namespace brazen::cuda {

/// Makes the assembler keep a value that it would work out again in every step, even after a `pin`.
template <class T>
__forceinline__ T kept(T value) {
  return shuffle_from(value, threadIdx.x % kWarp);
}

__forceinline__ int misalignment(const uint8_t* address) {
  return reinterpret_cast<uint64_t>(address) % 16;
}

/// What each step takes of a row of one array: `kBytes`, which lie further along the row in each
/// step if `kAlong`, and otherwise in a row further down.
template <int kBytes, bool kAlong, bool kAligned>
class RowCursor {
 public:
  /// The row has `bytes` from `start` on, and it is the first of `rows`.
  RowCursor(const uint8_t* start, int64_t bytes, int64_t rows, int64_t stride)
      : next_(start),
        stride_(stride),
        bytes_(min(bytes, int64_t{kMaxTensorCoreK} * 2)),
        rows_(min(rows, int64_t{kMaxTensorCoreK})) {
    if (kAlong && rows <= 0) bytes_ = -16;
  }

  /// Copies the aligned vector that starts `at` bytes into the row's place in a stage.
  void copy(uint32_t place, int at) const {
    const int offset = kAligned ? 0 : misalignment(next_);
    const int left = kAlong || rows_ > 0 ? bytes_ + offset - at : 0;
    if constexpr (kAligned) {
      cp_async_prefix<16, true>(place + at, next_ + at, left > 0 ? 16 : 0);
    } else {
      cp_async_prefix<16, true>(place + at, next_ - offset + at, min(max(left, 0), 16));
    }
  }
  bool reaches(int at) const { return misalignment(next_) + kBytes > at; }

  void advance() {
    next_ += kAlong ? kBytes : step_length(false) * stride_;
    (kAlong ? bytes_ : rows_) -= kAlong ? kBytes : step_length(false);
  }

 private:
  const uint8_t* next_;
  int64_t stride_;
  int bytes_, rows_;
};

/// A step's weights are parts of 128 rows. A warp copies the 16 that it reads, so it need not wait
/// for others. A lane's two rows are equally misaligned. What lies outside the matrix becomes zero
/// bytes, which are zeros in any format.
template <class D, bool kTranspose>
class WeightLoader {
  static constexpr bool kHasBiases = D::kHasBias && D::kScaleBytes != 0;
  static constexpr WeightStage kStage{D::kGroup, D::kGroupBytes, D::kScaleBytes, kHasBiases,
                                      kTranspose};
  static constexpr int kRowBytes = kStage.row_bytes, kGroups = kStage.groups;
  static constexpr int kCodeRoom = 16 * kStage.code_vectors, kScaleRoom = 16 * kStage.scale_vectors;
  static constexpr int kCodeBytes = kGroups * D::kGroupBytes,
                       kScaleBytes = kGroups * D::kScaleBytes;
  static constexpr bool kAligned = kStage.is_aligned;

 public:
  static constexpr int kStageBytes = kStage.bytes();

  WeightLoader(const Tile& tile, const uint8_t* memory)
      : WeightLoader(corner_of(tile), tile.second_half(corner_of(tile)), memory) {}

  /// Starts to copy the next step.
  void copy_if(bool exists, int stage) {
    if (!exists) return;
    const uint32_t row = row_ + stage * kStageBytes;
    const int first = threadIdx.x % 4 * 16;
#pragma unroll
    for (int which = 0; which < 2; ++which) {
#pragma unroll
      for (int at = 0; at < kCodeRoom; at += 64) {
        if (at + 64 <= kCodeRoom || at + first < kCodeRoom)
          codes_[which].copy(row + first + which * kRowsApart * kRowBytes, at);
      }
      codes_[which].advance();
    }
#pragma unroll
    for (int at = 0; at < kScaleRoom; at += 16) {
      if (!kHasBiases && takes_biases()) break;
      if (at >= kScaleBytes && !scales_.reaches(at)) break;
      scales_.copy(scale_place_ + stage * kStageBytes, at);
    }
    scales_.advance();
  }

  /// A chunk of one of this lane's two rows, counted from the stage's first.
  D fetch(int step, int stage, int which, unsigned chunk) const {
    const auto* place = static_cast<const uint8_t*>(__cvta_shared_to_generic(row_)) +
                        stage * kStageBytes + which * kRowsApart * kRowBytes;
    const auto offset = [&](int array, int bytes) {
      return (offsets_[array] + (kTranspose ? step * bytes : 0)) & 15;
    };
    Packed row{};
    row.codes = place + (kAligned ? 0 : offset(0, kCodeBytes));
    row.scales = place + kCodeRoom + offset(1, kScaleBytes);
    row.biases = place + kCodeRoom + kScaleRoom + offset(2, kScaleBytes);
    row.columns = kGroups * D::kGroup;
    return D::fetch(row, chunk);
  }

 private:
  /// Of the four lanes, each copies the scales or the biases of one of their rows.
  static bool takes_biases() { return threadIdx.x % 4 >= 2; }
  static int scale_row() { return threadIdx.x % 2 * kRowsApart; }

  /// The rest of the matrix, from this lane's first row and the tile's first group on.
  static Packed corner_of(const Tile& tile) {
    const int64_t group =
        static_cast<uint64_t>(kTranspose ? tile.k_begin : tile.column) / D::kGroup;
    Packed w = tile.w.from_row((kTranspose ? tile.column : tile.k_begin) + threadIdx.x / 4);
    w.codes += group * D::kGroupBytes;
    w.scales += group * D::kScaleBytes;
    w.biases += group * D::kScaleBytes;
    w.columns -= group * D::kGroup;
    return w;
  }
  static int64_t groups_of(const Packed& w) { return static_cast<uint64_t>(w.columns) / D::kGroup; }

  using Codes = RowCursor<kCodeBytes, kTranspose, kAligned>;
  using Scales = RowCursor<kScaleBytes, kTranspose, false>;
  static Codes codes_of(const Packed& w) {
    const int first = threadIdx.x % 4 * 16;
    return {w.codes + first, groups_of(w) * D::kGroupBytes - first, w.rows, w.code_stride};
  }
  static Scales scales_of(const Packed& w) {
    return {takes_biases() ? w.biases : w.scales, groups_of(w) * D::kScaleBytes, w.rows,
            takes_biases() ? w.bias_stride : w.scale_stride};
  }

  WeightLoader(const Packed& w, const Packed& second, const uint8_t* memory)
      : codes_{codes_of(w), codes_of(second)},
        scales_(scale_row() == 0 ? scales_of(w) : scales_of(second)),
        row_(kept(shared_address(memory) + threadIdx.x / 4 * kRowBytes)),
        scale_place_(
            kept(row_ + scale_row() * kRowBytes + kCodeRoom + takes_biases() * kScaleRoom)),
        offsets_{kept(misalignment(w.codes)), kept(misalignment(w.scales)),
                 kept(misalignment(w.biases))} {}

  Codes codes_[2];
  Scales scales_;
  uint32_t row_, scale_place_;
  int offsets_[3];
};

}  // namespace brazen::cuda
