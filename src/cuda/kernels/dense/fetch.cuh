#pragma once

// How a block of threads reads the factors of its tile, and writes the result.
//
// A kernel hands a tile (PlainTile, TensorTile and so on) these, and calls its `run`:
// - for each factor, a function from a line of the tile to its first element, or null if the tile
//   has no such line, and the stride along the depth;
// - an object whose `next(most)` gives the Steps along the depth. All threads call it together;
// - a function that takes a row, a column and the Run of sums that starts there.

#include "cuda/kernels/dense/args.h"
#include "cuda/kernels/threads.cuh"

namespace brazen::cuda {

/// A factor is dense along the depth, or else across its lines, in aligned groups of 16 bytes.
template <class T, bool kDense>
struct Factor {
  using Element = T;
  static constexpr bool kDenseInDepth = kDense;
};

struct DepthStep {
  int64_t begin;
  int length;  ///< Zero after the last.
  float scale;
};

struct DepthRange {
  DepthStep next(int most) {
    most -= begin & 7;  // Then the later steps are aligned.
    const int length = end - begin < most ? end - begin : most;
    begin += length;
    return {begin - length, length, 1};
  }

  int64_t begin, end;
};

template <class Sum>
using Run = Pack<Sum, kRun>;

template <class T, class Sum>
__forceinline__ Run<T> rounded(const Run<Sum>& sums) {
  if constexpr (kIsHalf<T>) {
    return bit_cast<Run<T>>(
        uint2{narrow_pair<T>(sums[0], sums[1]), narrow_pair<T>(sums[2], sums[3])});
  } else {
    return sums;
  }
}

template <class T>
__forceinline__ void store_elements(T* to, int64_t room, const Run<T>& run) {
#pragma unroll
  for (int i = 0; i < kRun; ++i) {
    if (i < room) to[i] = run[i];
  }
}

/// Rounds a run and stores it, as far as there is `room`.
template <class T, class Sum>
__forceinline__ void store_run(T* to, int64_t room, const Run<Sum>& sums) {
  const Run<T> run = rounded<T>(sums);
  if (room >= kRun && is_aligned<alignof(Run<T>)>(to)) return store_pack(to, run);
  store_elements(to, room, run);
}

/// Stores the runs of the tile that starts at a row and column of one matrix of the output.
template <class T>
struct Place {
  Place(const Operands& operands, T* matrix, int64_t row, int64_t column)
      : stride(operands.out.strides[0]),
        start(matrix + row * stride + column),
        rows(bounded(operands.lines[0] - row)),
        columns(bounded(operands.lines[1] - column)),
        is_regular(columns % kRun == 0 && stride % kRun == 0 &&
                   is_aligned<alignof(Run<T>)>(start)) {}

  template <class Sum>
  __forceinline__ void operator()(int down, int across, const Run<Sum>& sums) const {
    if (down >= rows || across >= columns) return;
    T* to = start + down * stride + across;
    const Run<T> run = rounded<T>(sums);
    if (is_regular) return store_pack(to, run);
    store_elements(to, columns - across, run);
  }

  /// No tile is longer.
  static int bounded(int64_t length) { return length < 1024 ? length : 1024; }

  int64_t stride;
  T* start;
  int rows, columns;
  bool is_regular;
};

/// One thread's share of a factor's tile: a few chunks of 16 bytes in each step.
template <class F, int kLines, int kDepth, int kThreads>
class Slots {
 public:
  using T = typename F::Element;
  static constexpr bool kDenseInDepth = F::kDenseInDepth;
  static constexpr int kChunk = 16 / sizeof(T);
  static constexpr int kAcross = (kDenseInDepth ? kDepth : kLines) / kChunk;
  static constexpr int kChunks = kLines * kDepth / kChunk;
  static constexpr int kSlots = (kChunks + kThreads - 1) / kThreads;
  static_assert(kThreads % kAcross == 0);
  using Chunk = Pack<T, kChunk>;

  /// Where a slot's chunk starts in the tile.
  static int line(int slot) { return kDenseInDepth ? down(slot) : across(); }
  static int depth(int slot) { return kDenseInDepth ? across() : down(slot); }
  static bool has(int slot) {
    return kChunks % kThreads == 0 || threadIdx.x + slot * kThreads < kChunks;
  }

 private:
  static int down(int slot) { return threadIdx.x / kAcross + slot * (kThreads / kAcross); }
  static int across() { return threadIdx.x % kAcross * kChunk; }
};

template <class F, int kLines, int kDepth, int kThreads, class Lines>
class Fetcher : public Slots<F, kLines, kDepth, kThreads> {
  using Base = Slots<F, kLines, kDepth, kThreads>;

 public:
  using Base::depth, Base::has, Base::line;
  using Base::kAcross, Base::kChunk, Base::kDenseInDepth, Base::kSlots;
  using typename Base::Chunk, typename Base::T;

  Fetcher(Lines lines, int64_t depth_stride)
      : lines_(lines), stride_(kDenseInDepth ? 1 : depth_stride) {
    is_regular_ = kDenseInDepth || (stride_ % kChunk == 0 &&
                                    (lines(line(0)) == nullptr || lines(line(0) + kChunk - 1)));
#pragma unroll
    for (int slot = 0; slot < kStarts; ++slot) {
      starts_[slot] = has(slot) ? lines(line(slot)) : nullptr;
      is_regular_ &= is_aligned<16>(starts_[slot]);
    }
  }

  /// Whether each chunk is aligned, and wholly present or wholly absent.
  bool is_regular(const DepthStep& step) const {
    return is_regular_ && (!kDenseInDepth || (step.begin | step.length) % kChunk == 0);
  }

  /// For a regular step, calls `take(slot, source, is_present)`.
  template <class Take>
  __forceinline__ void for_each_source(const DepthStep& step, Take take) const {
    const int64_t first = (step.begin + depth(0)) * stride_;
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      const T* start = starts_[kDenseInDepth ? slot : 0];
      const int further = kDenseInDepth ? 0 : slot * (kThreads / kAcross);
      if (has(slot)) {
        take(slot, start + first + further * stride_, start && depth(slot) < step.length);
      }
    }
  }

  /// For any step, calls `take(slot, chunk)`, reading one element at a time.
  template <class Take>
  __forceinline__ void for_each_chunk(const DepthStep& step, Take take) const {
#pragma unroll 1
    for (int slot = 0; slot < kSlots && has(slot); ++slot) {
      Chunk chunk;
#pragma unroll
      for (int i = 0; i < kChunk; ++i) {
        const T* start = lines_(line(slot) + (kDenseInDepth ? 0 : i));
        const int at = depth(slot) + (kDenseInDepth ? i : 0);
        chunk[i] = start && at < step.length ? start[(step.begin + at) * stride_] : T{};
      }
      take(slot, chunk);
    }
  }

 private:
  static constexpr int kStarts = kDenseInDepth ? kSlots : 1;

  Lines lines_;
  int64_t stride_;
  const T* starts_[kStarts];
  bool is_regular_;
};

/// Where a block's tile starts, if the blocks go along each matrix's rows of tiles in turn.
template <class Tile>
struct Corner {
  explicit Corner(const Operands& operands) : index(blockIdx.x) {
    column = operands.tiles[1].split(index) * Tile::kColumns;
    row = operands.tiles[0].split(index) * Tile::kRows;
  }

  int64_t index, row, column;
};

/// The start of one matrix of a batch.
template <class T>
__forceinline__ T* matrix_at(const Matrices& matrices, const Walk& batch, int64_t index) {
  return static_cast<T*>(matrices.data) + batch.offset(index, matrices.steps);
}

/// The lines of one side from `first` on, in a matrix that starts at `start`.
template <class T>
__forceinline__ auto lines_from(const Operands& operands, int side, const T* start, int64_t first) {
  const int64_t stride = operands.factors[side].strides[0], count = operands.lines[side] - first;
  return [=](int line) { return line < count ? start + (first + line) * stride : nullptr; };
}

}  // namespace brazen::cuda
