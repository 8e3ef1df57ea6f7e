#pragma once

// How a block reads its operands. A kernel says what to multiply, and a *tile* (SimtTile,
// TensorCoreTile, DotTile and so on) is the main loop: `Tile::run(problem, a, b, steps, epilogue)`.
// - `a(row)` and `b(row)` give the start of one of the tile's rows, or null if it has no such row.
// - `steps.next(most)` gives the next KStep. All threads call it together.

#include "cuda/kernels/dense/args.h"
#include "cuda/kernels/epilogue/epilogue.cuh"
#include "cuda/kernels/scheduler/tiles.cuh"

namespace brazen::cuda {

/// An operand is dense along k, or else from row to row.
template <class T, bool kDenseAlongK>
struct Major {
  using Element = T;
  static constexpr bool kIsKMajor = kDenseAlongK;
};
template <class T>
using KMajor = Major<T, true>;
template <class T>
using MnMajor = Major<T, false>;

/// The start of one matrix of an operand.
template <class T>
__forceinline__ const T* matrix_at(const GemmProblem& problem, int side, int64_t matrix) {
  const Matrices& operand = problem.operands[side];
  return static_cast<const T*>(operand.data) + problem.batch.offset(matrix, operand.steps);
}

/// The rows from `first` on, of the matrix at `start`.
template <class T>
__forceinline__ auto rows_from(const GemmProblem& problem, int side, const T* start,
                               int64_t first) {
  const int64_t stride = problem.operands[side].strides[0], count = problem.rows[side] - first;
  return [=](int row) { return row < count ? start + (first + row) * stride : nullptr; };
}

template <class T>
__forceinline__ EpilogueArgs output_at(const GemmProblem& problem, int64_t matrix) {
  EpilogueArgs args = problem.epilogue;
  args.out = static_cast<T*>(args.out) + problem.batch.offset(matrix, problem.out_steps);
  if (const T* addend = static_cast<const T*>(args.addend))
    args.addend = addend + problem.batch.offset(matrix, problem.addend_steps);
  return args;
}

/// A block's tile, where the blocks go along each matrix's rows of tiles in turn.
template <class Tile>
struct BlockTile {
  explicit BlockTile(const GemmProblem& whole) : problem(whole), matrix(blockIdx.x) {
    column = problem.tiles[1].split(matrix) * Tile::kN;
    row = problem.tiles[0].split(matrix) * Tile::kM;
  }

  auto a() const {
    return rows_from(problem, 0, matrix_at<typename Tile::Left>(problem, 0, matrix), row);
  }
  auto b() const {
    return rows_from(problem, 1, matrix_at<typename Tile::Right>(problem, 1, matrix), column);
  }
  template <class Epilogue>
  Epilogue epilogue() const {
    return {output_at<typename Epilogue::Element>(problem, matrix), row, column};
  }

  const GemmProblem& problem;
  int64_t matrix, row, column;
};

/// Which chunks of 16 bytes a thread takes of each step of an operand: one in each of its slots.
template <class Operand, int kRows, int kK, int kThreads>
struct ThreadMap {
  using T = typename Operand::Element;
  static constexpr bool kIsKMajor = Operand::kIsKMajor;
  static constexpr int kChunk = 16 / sizeof(T), kChunks = kRows * kK / kChunk;
  static constexpr int kAcross = (kIsKMajor ? kK : kRows) / kChunk, kDown = kThreads / kAcross;
  static constexpr int kSlots = (kChunks + kThreads - 1) / kThreads;
  static_assert(kThreads % kAcross == 0);

  static int row(int slot) { return kIsKMajor ? down(slot) : across(); }
  static int k(int slot) { return kIsKMajor ? across() : down(slot); }
  static bool has(int slot) {
    return kChunks % kThreads == 0 || threadIdx.x + slot * kThreads < kChunks;
  }
  static int down(int slot) { return threadIdx.x / kAcross + slot * kDown; }
  static int across() { return threadIdx.x % kAcross * kChunk; }
};

/// Finds a thread's chunks in global memory.
template <class Map, class Rows>
class Loader {
  using T = typename Map::T;
  static constexpr bool kIsKMajor = Map::kIsKMajor;
  static constexpr int kChunk = Map::kChunk, kStarts = kIsKMajor ? Map::kSlots : 1;

 public:
  Loader(Rows rows, const Matrices& operand)
      : rows_(rows), stride_(kIsKMajor ? 1 : operand.strides[1]) {
    is_regular_ = kIsKMajor || (stride_ % kChunk == 0 &&
                                (rows(Map::row(0)) == nullptr || rows(Map::row(0) + kChunk - 1)));
#pragma unroll
    for (int slot = 0; slot < kStarts; ++slot) {
      starts_[slot] = Map::has(slot) ? rows(Map::row(slot)) : nullptr;
      is_regular_ &= is_aligned<16>(starts_[slot]);
    }
  }

  /// Whether each chunk is aligned, and wholly present or wholly absent.
  bool is_regular(const KStep& step) const {
    return is_regular_ && (!kIsKMajor || (step.begin | step.length) % kChunk == 0);
  }

  /// For a regular step, calls `take(slot, source, is_present)`.
  __forceinline__ void for_each_source(const KStep& step, auto take) const {
    const int64_t first = (step.begin + Map::k(0)) * stride_;
#pragma unroll
    for (int slot = 0; slot < Map::kSlots; ++slot) {
      const T* start = starts_[kIsKMajor ? slot : 0];
      const int further = kIsKMajor ? 0 : slot * Map::kDown;
      if (Map::has(slot))
        take(slot, start + first + further * stride_, start && Map::k(slot) < step.length);
    }
  }

  /// For any step, calls `take(slot, chunk)`, reading one element at a time.
  __forceinline__ void for_each_chunk(const KStep& step, auto take) const {
#pragma unroll 1
    for (int slot = 0; slot < Map::kSlots && Map::has(slot); ++slot) {
      Pack<T, kChunk> chunk;
#pragma unroll
      for (int i = 0; i < kChunk; ++i) {
        const T* start = rows_(Map::row(slot) + (kIsKMajor ? 0 : i));
        const int at = Map::k(slot) + (kIsKMajor ? i : 0);
        chunk[i] = start && at < step.length ? start[(step.begin + at) * stride_] : T{};
      }
      take(slot, chunk);
    }
  }

 private:
  Rows rows_;
  int64_t stride_;
  const T* starts_[kStarts];
  bool is_regular_;
};

}  // namespace brazen::cuda
