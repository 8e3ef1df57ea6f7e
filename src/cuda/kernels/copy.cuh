#pragma once

#include "cuda/kernels/copy_args.h"
#include "cuda/kernels/threads.cuh"

namespace brazen::cuda {

/// A block moves one tile, so that both its reads and its writes are whole cache lines.
template <class T>
__global__ __launch_bounds__(kTransposeThreads) void transpose(
    const __grid_constant__ TransposeArgs args) {
  constexpr int kLinesAtOnce = kTransposeThreads / kTransposeTile;
  // The padding puts a column's elements in different banks.
  __shared__ T tile[kTransposeTile][kTransposeTile + (sizeof(T) < 4 ? 4 / sizeof(T) : 1)];
  int64_t index = blockIdx.x;
  const int64_t column = args.column_tiles.split(index) * kTransposeTile;
  const int64_t row = args.row_tiles.split(index) * kTransposeTile;
  const int64_t rows = args.rows - row, columns = args.columns - column;
  const int along = threadIdx.x % kTransposeTile, first_line = threadIdx.x / kTransposeTile;

  const T* source = static_cast<const T*>(args.source) + args.batch.offset(index, args.steps[0]) +
                    row * args.row_stride + column;
#pragma unroll
  for (int i = 0; i < kTransposeTile; i += kLinesAtOnce) {
    const int line = first_line + i;
    if (line < rows && along < columns) tile[line][along] = source[line * args.row_stride + along];
  }
  __syncthreads();
  T* destination = static_cast<T*>(args.destination) + args.batch.offset(index, args.steps[1]) +
                   column * args.column_stride + row;
#pragma unroll
  for (int i = 0; i < kTransposeTile; i += kLinesAtOnce) {
    const int line = first_line + i;
    if (line < columns && along < rows)
      destination[line * args.column_stride + along] = tile[along][line];
  }
}

/// Each row of the grid makes one of the copies, with a thread for each element.
template <class T>
__global__ __launch_bounds__(kCopiesThreads) void copies(const __grid_constant__ CopiesArgs args) {
  const CopiesArgs::Part& part = args.parts[blockIdx.y];
  const int64_t i = thread_number();
  int64_t from = 0, to = 0;
  part.walk.visit(i, [&](int axis, int64_t at) {
    from += at * part.steps[0].along[axis];
    to += at * part.steps[1].along[axis];
  });
  await_inputs();
  if (i < part.count)
    static_cast<T*>(part.destination)[to] = static_cast<const T*>(part.source)[from];
}

}  // namespace brazen::cuda
